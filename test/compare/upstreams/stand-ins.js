/** Gives each play an upstream of its own, with its own fault and meter. */
import { text } from "node:stream/consumers";
import { parseBody, startServing } from "../../../dist/simulator/serving.js";
import { startSimulator } from "../../../dist/simulator/supervisor/simulator.js";
import { CLOSING, TASKS, THANKS, textsOf } from "../tasks.js";
import { chatUpstream } from "./chat.js";
import { Fault } from "./faults.js";
import { messagesUpstream } from "./messages.js";
import { Meter } from "./meter.js";
import { inputTokensOf } from "./model.js";
import { responsesUpstream } from "./responses.js";

/** How long a client may take to read what came before a fault. */
const [SDK_SETTLE_MS, AGENT_SETTLE_MS] = [50, 1500];

const HANDLERS = { messages: messagesUpstream, responses: responsesUpstream, chat: chatUpstream };

/** The model APIs share one port, each play under its own path, since there are thousands of plays. */
export async function startStandIns() {
  const handlers = [];
  const shared = await startServing({}, async (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, "http://upstream");
    const [, number, path] = /^\/(\d+)(.*)$/.exec(pathname);
    const body = parseBody(await text(request));
    await handlers[number]({ method: request.method, path, query, body }, response);
  });
  const servers = [shared];

  async function open({ client, upstream, task, fault: planned, oddity, disobeys, scale }) {
    const stop = new AbortController();
    const fault = new Fault(
      planned && { ...planned, scale },
      client.isAgent ? AGENT_SETTLE_MS : SDK_SETTLE_MS,
      () => stop.abort(),
    );
    const meter = new Meter();
    const common = { fault, meter, stopped: stop.signal };
    if (upstream.protocol === "supervisor") {
      const supervisor = await startSupervisor(upstream, TASKS[task], meter);
      servers.push(supervisor);
      return { ...common, url: supervisor.url };
    }
    const handler = HANDLERS[upstream.protocol](
      {
        task: TASKS[task],
        keeps: upstream.keeps,
        continuesPrefix: upstream.kind === "vllm",
        oddity,
        disobeys,
      },
      fault,
      meter,
    );
    return { ...common, url: `${shared.url}/${handlers.push(handler) - 1}` };
  }

  return { open, close: () => Promise.all(servers.map((server) => server.close())) };
}

function startSupervisor({ checkpoints }, task, meter) {
  const steps = Array.from({ length: checkpoints + 1 }, (_, at) => ({
    kind: "tool",
    say: `I am reading register ${at + 1}.`,
    result: "Read.",
    limitAfter: at < checkpoints,
  }));
  const legs = new WeakMap();
  return startSimulator({
    stepsPerLeg: 0,
    task: (prompt) =>
      prompt === THANKS ? { steps: [], answer: CLOSING } : { steps, answer: textsOf(task).at(-1) },
    onInvocation(invocation) {
      const leg = meter.open(invocation.prompt !== THANKS);
      legs.set(invocation, Object.assign(leg, { input: inputTokensOf(invocation.history), finished: true }));
    },
    beforeEvent(event, invocation) {
      if (event.delta) legs.get(invocation).output++;
    },
  });
}
