/** A Supervisor's clients that behave well under faults: they retry, resume, steer and cancel. */
import { setTimeout as sleep } from "node:timers/promises";
import { GIVE_UP_AFTER, send } from "./send.js";
import { MARKER } from "./task.js";

const isOver = (status) => /^(completed|incomplete|failed|cancelled)$/.test(status);

function call({ world, random, token }, method, path, body, headers, onId) {
  const all = { authorization: `Bearer ${token}`, ...headers };
  return send(world.someReplica(random), { method, path: `/databricks${path}`, body, headers: all, onId });
}

async function until(accepts, attempt) {
  for (const deadline = Date.now() + GIVE_UP_AFTER; Date.now() < deadline; await sleep(50)) {
    const answer = await attempt();
    if (accepts(answer)) return answer;
  }
  throw new Error("No answer came in time");
}

const answered = ({ whole, status }) => whole && status !== 503;
const streamedToEnd = ({ whole, events, status }) =>
  whole && status === 200 && !events.at(-1)?.data.includes("gateway_restarting");

/** One turn, and the record of it that the checker gets. */
class Turn {
  connections = [];

  constructor(client, prompt, fields = {}, headers = {}) {
    Object.defineProperties(this, {
      client: { value: client },
      body: { value: { model: "agent", input: prompt, ...fields } },
    });
    this.prompt = prompt;
    this.headers = {
      "idempotency-key": prompt,
      "x-throughline-dialect": client.random.pick(["upstream", "openai"]),
      ...headers,
    };
    this.ids = new Set();
  }

  get id() {
    return [...this.ids].at(-1);
  }

  get(query = "", client = this.client) {
    return call(client, "GET", `/v1/responses/${this.id}${query}`);
  }

  post() {
    return call(this.client, "POST", "/v1/responses", this.body, this.headers, (id) => this.ids.add(id));
  }

  /** Now and then the first reply is thrown away, as if it had been lost. */
  async submit() {
    if (this.client.random.below(8) === 0) await this.post();
    const answer = await until(
      (one) => answered(one) && one.status !== 429,
      () => this.post(),
    );
    if (this.body.background && answer.status !== 200) throw new Error(`It was refused: ${answer.text}`);
    return answer;
  }

  stream() {
    const cursor = () => {
      const numbers = this.connections.flatMap(({ events }) =>
        events.map(({ data }) => JSON.parse(data).sequence_number ?? -1),
      );
      return Math.max(-1, ...numbers);
    };
    return until(streamedToEnd, async () => {
      const answer = await (this.id ? this.get(`?stream=true&starting_after=${cursor()}`) : this.post());
      this.connections.push(answer);
      return answer;
    });
  }

  /** What the gateway says of the run afterwards, to its caller and to a stranger. */
  async review() {
    const retrieved = await until(
      (answer) => answered(answer) && (answer.status !== 200 || isOver(JSON.parse(answer.text).status)),
      () => this.get(),
    );
    this.response = JSON.parse(retrieved.text);
    this.replay = (await until(streamedToEnd, () => this.get("?stream=true"))).events;
    this.strangerGot = (
      await until(answered, () => this.get("", { ...this.client, token: `${MARKER}-stranger` }))
    ).status;
  }
}

const BACKGROUND = { background: true };

/** Each plays one conversation, adding its turns to `turns` in order of acceptance. */
const SCENARIOS = {
  async streams(client, name, turns) {
    turns.push(new Turn(client, name, { stream: true }));
    await turns[0].stream();
  },

  async waits(client, name, turns) {
    turns.push(new Turn(client, name));
    turns[0].reply = await turns[0].submit();
  },

  async cancels(client, name, turns) {
    const turn = new Turn(client, name, BACKGROUND);
    turns.push(Object.assign(turn, { cancelled: true }));
    await turn.submit();
    const cancel = () => until(answered, () => call(client, "POST", `/v1/responses/${turn.id}/cancel`));
    await Promise.all([turn.stream(), sleep(client.random.below(400)).then(cancel)]);
  },

  async steers(client, name, turns) {
    const reading = [];
    for (let number = 0; number < 3; number++) {
      const policy = client.random.pick(["steer", "steer", "queue"]);
      const link = number > 0 ? { previous_response_id: turns.at(-1).id } : {};
      const turn = new Turn(
        client,
        `${name}.${number}`,
        { ...BACKGROUND, ...link },
        { "x-throughline-steering": policy },
      );
      turns.push(Object.assign(turn, { policy }));
      await turn.submit();
      reading.push(turn.stream().catch((error) => error));
      await sleep(client.random.below(300));
    }
    for (const outcome of await Promise.all(reading)) if (outcome instanceof Error) throw outcome;
  },
};

export async function playConversation(world, random, number) {
  const client = { world, random, token: `${MARKER}-user${number % 7}.${number % 3}` };
  const kind = random.pick(["streams", "streams", "waits", "cancels", "steers"]);
  const conversation = { kind, turns: [] };
  try {
    await SCENARIOS[kind](client, `${MARKER}-${number}`, conversation.turns);
    for (const turn of conversation.turns) await turn.review();
  } catch (error) {
    conversation.stuck = error.message;
  }
  return conversation;
}
