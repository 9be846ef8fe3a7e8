/** One turn as a well-behaved client plays it, and the record of it that the checker gets. */
import { MARKER } from "../../chaos/task.js";
import { Connection, serverAt } from "../network.js";
import { oneIn, pick, sleep } from "../scheduler.js";

/** Longer than the gateway waits out an outage. */
const GIVE_UP_AFTER = 360_000;
const LONGEST_PAUSE = 1000;
const TERMINAL = /"type":"response\.(completed|incomplete|failed)"/;

const isOver = (status) => /^(completed|incomplete|failed|cancelled)$/.test(status);
const answered = ({ whole, status }) => whole && status !== 503;
const streamedToEnd = ({ whole, events, status }) =>
  whole && status === 200 && !events.at(-1)?.data.includes("gateway_restarting");
/** A client that has had the terminal event does not come back for the `[DONE]` after it. */
const toldTheEnd = (answer) => streamedToEnd(answer) || answer.events.some(({ data }) => TERMINAL.test(data));

function readFrames(answer, chunk) {
  const frames = (answer.text + chunk).split("\n\n");
  const at = Date.now();
  answer.text = frames.pop();
  for (const frame of frames) {
    const start = frame.indexOf("data: {");
    if (start >= 0) answer.events.push({ at, data: frame.slice(start + "data: ".length) });
  }
}

/** One request to some replica. A connection that breaks is an answer that is not `whole`. */
async function call(world, request, onId) {
  const answer = { events: [], text: "", whole: false, status: undefined };
  const server = serverAt(pick(world.replicas).gateway.url);
  if (!server) return answer;
  return new Promise((resolve) => {
    let streams = false;
    const timer = setTimeout(() => resolve(answer), GIVE_UP_AFTER);
    new Connection(server, request, {
      onHead(status, headers) {
        answer.status = status;
        streams = headers["content-type"]?.startsWith("text/event-stream");
        // A run that has failed is a 400 to a client that does not stream.
        if (status === 200 || status === 400) onId?.(headers["x-throughline-response-id"]);
      },
      onData(chunk) {
        if (streams) readFrames(answer, chunk);
        else answer.text += chunk;
      },
      onClose(code) {
        clearTimeout(timer);
        answer.whole = !code;
        resolve(answer);
      },
    });
  });
}

async function until(accepts, attempt) {
  const deadline = Date.now() + GIVE_UP_AFTER;
  for (let pause = 10; Date.now() < deadline; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
    const answer = await attempt();
    if (accepts(answer)) return answer;
    await sleep(pause);
  }
  throw new Error("No answer came in time");
}

export class Turn {
  connections = [];
  ids = new Set();
  #world;
  #body;

  constructor({ world, token }, prompt, fields = {}, headers = {}) {
    this.#world = world;
    this.#body = JSON.stringify({ model: "agent", input: prompt, ...fields });
    this.prompt = prompt;
    this.headers = {
      authorization: `Bearer ${token}`,
      "idempotency-key": prompt,
      "x-throughline-dialect": oneIn(8) ? "openai" : "upstream",
      ...headers,
    };
  }

  get id() {
    return [...this.ids].at(-1);
  }

  post() {
    const request = { method: "POST", path: "/v1/responses", headers: this.headers, body: this.#body };
    return call(this.#world, request, (id) => this.ids.add(id));
  }

  /** Now and then the first reply is thrown away, or the request is sent twice at once. */
  async submit() {
    const first = oneIn(8) && this.post();
    if (oneIn(2)) await first;
    return until(
      (answer) => answered(answer) && answer.status !== 429,
      () => this.post(),
    );
  }

  stream() {
    return until(toldTheEnd, async () => {
      const resume = () => this.#ask("GET", `?stream=true&starting_after=${this.#cursor()}`);
      const answer = await (this.id ? resume() : this.post());
      this.connections.push(answer);
      return answer;
    });
  }

  cancel() {
    this.cancelled = true;
    return until(answered, () => this.#ask("POST", "/cancel"));
  }

  async poll() {
    const isLast = (answer) => {
      if (!answered(answer)) return false;
      this.response = JSON.parse(answer.text);
      return answer.status !== 200 || isOver(this.response.status);
    };
    await until(isLast, () => this.#ask("GET", ""));
  }

  /** What the gateway says of the run afterwards, to its caller and to a stranger. */
  async review() {
    if (!this.response) await this.poll();
    this.replay = (await until(streamedToEnd, () => this.#ask("GET", "?stream=true"))).events;
    this.strangerGot = (
      await until(answered, () => this.#ask("GET", "", `Bearer ${MARKER}-stranger`))
    ).status;
  }

  #ask(method, suffix, authorization = this.headers.authorization) {
    return call(this.#world, {
      method,
      path: `/v1/responses/${this.id}${suffix}`,
      headers: { authorization },
    });
  }

  #cursor() {
    const numberOf = ({ data }) => JSON.parse(data).sequence_number;
    const last = this.connections.flatMap(({ events }) => events).findLast((event) => numberOf(event) >= 0);
    return last ? numberOf(last) : -1;
  }
}
