/** A model's run that failed may be followed by another under its key, but only if it can have taken no action. */
import { between } from "./evidence.js";
import { codeRunsOnce, judgeAnswer } from "./kinds/anthropic.js";
import { outcomeOf } from "./outcome.js";

/** From a run's ending until the store has it. */
const MOMENT = 250;
/** A call to a silent store is given up after this long. */
const STORE_TIMEOUT = 3500;

const hasFailed = ({ detail }) => /^upstream_(error|interrupted)$/.test(detail);

function* oneRunAtATime({ plan }, { runs, withdrawn, endings, troubles }) {
  const ids = [...new Set(runs.map(({ run }) => run))].filter((run) => !withdrawn.includes(run));
  const failures = endings.filter(({ detail }) => !/^(completed|pause_turn)$/.test(detail));
  if (ids.slice(0, -1).some((id) => !failures.some(({ run }) => run === id)))
    yield "4: one key made a second run, though the first had not failed";
  const isStale = ({ run, at }) =>
    endings.some((end) => end.run === run && hasFailed(end) && end.at + MOMENT < at);
  // An edge comes back to its run under the same request's id.
  const retries = runs.filter(({ request }, at) => runs.findIndex((one) => one.request === request) === at);
  if (plan !== "acts" && retries.some(isStale) && !troubles.some(between(runs[0].at, runs.at(-1).at)))
    yield "6: a retry was given a failure that was over";
}

export function judgeKeyed(turn, all) {
  // With the store away, a try is passed through, and then nothing is promised that the client would not have directly.
  const lackedStore = ({ from, at }) =>
    all.troubles.some((one) => one.name === from && between(at - STORE_TIMEOUT, at)(one));
  const passed = all.messageLegs.filter(
    (leg) => !all.runs.some(({ request }) => request === leg.request) && lackedStore(leg),
  );
  if (passed.some(({ request }) => request === turn.connections.at(-1).id))
    return { faults: [], ending: "passed through" };
  const evidence = { ...all, messageLegs: all.messageLegs.filter((leg) => !passed.includes(leg)) };
  const outcome = outcomeOf(turn);
  const faults = [
    ...judgeAnswer(turn, outcome, evidence),
    ...codeRunsOnce(turn, evidence),
    ...oneRunAtATime(turn, evidence),
  ];
  const runs = new Set(evidence.runs.map(({ run }) => run));
  return {
    faults,
    ending: !outcome.served ? "failed" : runs.size > 1 ? "served by a new attempt" : "served",
  };
}
