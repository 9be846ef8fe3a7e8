/** Do not feed an outage: each replica's attempts for runs that have shown nothing come out of one budget. */
import { indexBy } from "./evidence.js";

const [AT_FIRST, REQUESTS_PER_ATTEMPT] = [10, 5];
const LONGEST_WAIT = 8000;

const failedUnseen = ({ blocks, history = blocks, cut }) => history.length === 0 && cut;

/** The turn to a fallback model costs no budget. Nor does an attempt for a client that has seen some reasoning. */
const mayBeFree = ({ turnsToFallback, followsThought }) => turnsToFallback || followsThought;

/** `legs` are one replica's. Each attempt that it has paid for follows one such failure. */
export const mayBeSpent = (legs) => legs.filter(failedUnseen).length > AT_FIRST;

export function* withinBudget({ messageLegs = [], holdingLegs = [] }) {
  yield* withinOneBudget(messageLegs);
  const legsTo = indexBy("upstream", holdingLegs);
  for (const name of new Set(holdingLegs.map(({ upstream }) => upstream)))
    yield* withinOneBudget(legsTo(name));
}

/** Only attempts that failed count, since the others are refunded. */
function* withinOneBudget(legs) {
  const legsFrom = indexBy("from", legs);
  for (const replica of new Set(legs.map(({ from }) => from))) {
    const requests = new Set();
    let attempts = 0;
    for (const leg of legsFrom(replica)) {
      if (requests.has(leg.request) && failedUnseen(leg) && !mayBeFree(leg)) attempts++;
      requests.add(leg.request);
    }
    if (attempts > AT_FIRST + requests.size / REQUESTS_PER_ATTEMPT)
      yield `6: the budget was overspent; ${replica} made ${attempts} attempts in vain for ${requests.size} requests`;
  }
}

/**
 * Whether the budget of the leg's upstream may have been empty by the time `now`. Legs break so often there
 * that `mayBeSpent` would excuse every failure, so this follows the lowest balance that the replica can have had.
 */
export function hadNoAttemptLeft(leg, legsOfReplica, now) {
  const legs = legsOfReplica.filter(({ upstream, at }) => upstream === leg.upstream && at <= now);
  let balance = AT_FIRST;
  for (const { isFirst, turnsToFallback, text, whole, cut, closedAt = now, turn, at } of legs) {
    if (isFirst) balance = Math.min(AT_FIRST, balance + 1 / REQUESTS_PER_ATTEMPT);
    else if (text && !turnsToFallback && !(whole && closedAt < leg.at)) balance--;
    // The next attempt is paid for before its wait.
    const isLatest = cut && text && at > now - LONGEST_WAIT && turn !== leg.turn;
    if (isLatest && !legs.some((later) => later.turn === turn && later.at > at)) balance--;
  }
  return balance < 1;
}
