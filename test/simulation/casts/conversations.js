/** The conversations that clients have. Each adds its turns to `turns`, in order of acceptance. */
import { MARKER } from "../../chaos/task.js";
import { below, pick, sleep } from "../scheduler.js";
import { Turn } from "./turn.js";

async function inBackground(turns, client, prompt, fields, headers) {
  const turn = new Turn(client, prompt, { background: true, ...fields }, headers);
  turns.push(turn);
  const { status, text } = await turn.submit();
  if (status !== 200) throw new Error(`It was refused: ${text}`);
  return turn;
}

const SCENARIOS = {
  async streams(client, name, turns) {
    turns.push(new Turn(client, name, { stream: true }));
    await turns[0].stream();
  },

  async waits(client, name, turns) {
    turns.push(new Turn(client, name));
    turns[0].reply = await turns[0].submit();
  },

  async polls(client, name, turns) {
    const turn = await inBackground(turns, client, name);
    await sleep(below(400));
    await turn.poll();
  },

  /** Sends no key and never comes back. Its stream may break, but must not end short. */
  async unchanged(client, name, turns) {
    const turn = new Turn(client, name, { stream: true });
    delete turn.headers["idempotency-key"];
    turns.push(Object.assign(turn, { once: true }));
    turn.connections.push(await turn.post());
  },

  async cancels(client, name, turns) {
    const turn = await inBackground(turns, client, name);
    await Promise.all([turn.stream(), sleep(below(300)).then(() => turn.cancel())]);
  },

  async steers(client, name, turns) {
    const reading = [];
    for (let number = 0; number < 3; number++) {
      const policy = pick(["steer", "steer", "queue"]);
      const link = { previous_response_id: turns.at(-1)?.id };
      const headers = { "x-throughline-steering": policy };
      const turn = await inBackground(turns, client, `${name}.${number}`, link, headers);
      turn.policy = policy;
      reading.push(turn.stream().catch((error) => error));
      await sleep(below(200));
    }
    for (const outcome of await Promise.all(reading)) if (outcome instanceof Error) throw outcome;
  },
};

const DECK = ["streams", ...Object.keys(SCENARIOS)];

export async function playConversation(world, number) {
  const client = { world, token: `${MARKER}-user${number % 2}` };
  const conversation = { turns: [] };
  try {
    await SCENARIOS[pick(DECK)](client, `${MARKER}-${number}`, conversation.turns);
    for (const turn of conversation.turns) if (!turn.once) await turn.review();
  } catch (error) {
    conversation.stuck = error.message;
  }
  return conversation;
}
