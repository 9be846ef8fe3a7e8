/**
 * Says whether a play through the gateway went better than, the same as or worse than the direct one.
 * docs/comparison.md gives the reason for each rule. A play is:
 *
 *   answer     whole, error, short, corrupted, hung or stopped
 *   failure    the form of an error: "upstream's error", "broken connection" or "other"
 *   sent       requests that the client sent, and `retries`, those of them that it chose to send again
 *   nextTurn   accepted or refused, if there was an answer to go on from
 *   requests   requests for work that reached the upstream
 *   tokens     what they cost, with `costliest` the most that one did, and `ranToEnd` if the model finished
 *   excessUsage  input tokens reported to the client, beyond those of the legs that finished
 *   ms         from the client's first request to the end of its turn
 */

/** A wrong answer that looks right is worse than an error, and so is no ending at all. */
const RANKS = { whole: 3, error: 2, stopped: 2, short: 1, corrupted: 0, hung: 0 };

/** The hidden message of a seam, and the text that goes back with it. */
const SEAM_TOKENS = 200;
/** A seam may be tried twice. */
const MEND_ATTEMPTS = 2;
const STOP_SECONDS = 1;
const RETRY_GRACE_SECONDS = 3;
const RETRY_FOR_MS = 60_000;
const [FIRST_WAIT_MS, LONGEST_WAIT_MS] = [250, 8000];
const NOISE = { ms: 2000, share: 0.1 };

/** In a lasting fault, the further attempts that one run may make outside the upstream's budget. */
const ATTEMPTS_IN_A_RUN = {
  "nothing shown": 0,
  "legs begin": 3,
  // As many as fit into RETRY_FOR_MS with doubling waits.
  "legs are refused": 13,
};

const worse = (why) => ({ verdict: "worse", why });
const better = (why) => ({ verdict: "better", why });
const bothWhole = (direct, gateway) => direct.answer === "whole" && gateway.answer === "whole";
const gains = (direct, gateway) => RANKS[gateway.answer] > RANKS[direct.answer];
const extraRequests = (direct, gateway) => Math.max(0, gateway.requests - direct.requests);

function answer(direct, gateway) {
  const why = `${gateway.answer}, directly ${direct.answer}`;
  if (RANKS[gateway.answer] < RANKS[direct.answer]) return worse(why);
  if (gains(direct, gateway)) return better(why);
}

function retries(direct, gateway) {
  const why = `${gateway.retries} retries, directly ${direct.retries}`;
  if (bothWhole(direct, gateway) && gateway.retries > direct.retries) return worse(why);
  if (bothWhole(direct, gateway) && gateway.retries < direct.retries) return better(why);
  if (direct.answer !== "error" || gateway.answer !== "error") return;
  if (gateway.retries < direct.retries) return worse(`gave up after ${why}`);
  if (direct.failure !== "other" && gateway.failure !== direct.failure) {
    return worse(`failed as ${gateway.failure}, directly as ${direct.failure}`);
  }
}

function nextTurn(direct, gateway) {
  if (gateway.nextTurn === "refused" && direct.nextTurn !== "refused") return worse("refused");
  if (gateway.excessUsage > Math.max(direct.excessUsage, 0) + SEAM_TOKENS) {
    return worse(`usage overstates the context by ${gateway.excessUsage} tokens`);
  }
  if (gateway.nextTurn === "accepted" && direct.nextTurn === "refused") return better("accepted");
}

function allowedRequests(direct, gateway, { faulty, lasting, followUps, stop }) {
  if (stop || bothWhole(direct, gateway)) return 0;
  if (!lasting) return followUps + (faulty ? MEND_ATTEMPTS : 0);
  const budget = 10 + Math.floor(gateway.sent / 5);
  return followUps + Math.max(budget, ATTEMPTS_IN_A_RUN[lasting] * gateway.sent);
}

function requests(direct, gateway, terms) {
  const why = `${gateway.requests}, directly ${direct.requests}`;
  if (extraRequests(direct, gateway) > allowedRequests(direct, gateway, terms)) return worse(why);
  if (bothWhole(direct, gateway) && gateway.requests < direct.requests) return better(why);
}

function tokens(direct, gateway, { stop, timed }) {
  const why = `${gateway.tokens}, directly ${direct.tokens}`;
  if (stop) {
    if (gateway.ranToEnd && !direct.ranToEnd) return worse(`${why}: the model was never stopped`);
    const seconds = STOP_SECONDS + (stop.streams ? 0 : RETRY_GRACE_SECONDS);
    return timed && gateway.tokens > direct.tokens + seconds * stop.tokensASecond ? worse(why) : undefined;
  }
  // Extra requests are judged above. A better answer may also cost the rest of the leg that broke.
  const legs = extraRequests(direct, gateway) + (gains(direct, gateway) ? 1 : 0);
  const seam = gateway.requests > 1 ? SEAM_TOKENS : 0;
  if (gateway.tokens > direct.tokens + legs * gateway.costliest + seam) return worse(why);
  if (bothWhole(direct, gateway) && gateway.tokens < direct.tokens - SEAM_TOKENS) return better(why);
}

function time(direct, gateway, { timed, stop }) {
  // With different answers, the two times measure different things.
  if (!timed || stop || direct.answer !== gateway.answer) return;
  let waits = 0;
  for (let attempt = 0; attempt < extraRequests(direct, gateway); attempt++) {
    waits += Math.min(FIRST_WAIT_MS * 2 ** attempt, LONGEST_WAIT_MS);
  }
  const allowed = Math.min(waits, (RETRY_FOR_MS + LONGEST_WAIT_MS) * gateway.sent);
  const noise = NOISE.ms + NOISE.share * direct.ms;
  const why = `${(gateway.ms / 1000).toFixed(1)} s, directly ${(direct.ms / 1000).toFixed(1)} s`;
  if (gateway.ms > direct.ms + allowed + noise) return worse(why);
  if (bothWhole(direct, gateway) && gateway.ms < direct.ms - noise) return better(why);
}

const ASPECTS = { answer, retries, "next turn": nextTurn, requests, tokens, time };

/**
 * `terms` say what the cell is: whether it is `faulty`, how a `lasting` fault meets a run, how many
 * `followUps` its task needs, whether the client presses `stop`, and whether it is `timed`.
 * One worse aspect makes the cell worse, whatever it gains in the others.
 */
export function judge(direct, gateway, terms) {
  const findings = Object.entries(ASPECTS).flatMap(([aspect, rule]) => {
    const finding = rule(direct, gateway, terms);
    return finding ? { aspect, ...finding } : [];
  });
  const verdict = ["worse", "better"].find((one) => findings.some((f) => f.verdict === one)) ?? "same";
  return { verdict, findings: findings.filter((finding) => finding.verdict === verdict) };
}
