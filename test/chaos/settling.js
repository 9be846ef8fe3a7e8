/** A run outlives a client that left or was cut off, and is judged by how it ends. */
import { setTimeout as sleep } from "node:timers/promises";
import { Evidence } from "./checks/evidence.js";
import { owesCancel } from "./checks/kinds/openai.js";
import { GIVE_UP_AFTER } from "./send.js";

/** `gather` gives the world with its record up to date. */
export async function settled(conversations, gather) {
  const turns = conversations.flatMap(({ turns }) => turns);
  const lastStop = turns.reduce(
    (last, { connections }) => Math.max(last, connections.at(-1)?.leftAt ?? 0),
    0,
  );
  await sleep(Math.max(0, lastStop + gather().promptly - Date.now()));
  const kept = turns.filter(({ kind, once }) => once && kind === "openai");
  for (const deadline = Date.now() + GIVE_UP_AFTER; Date.now() < deadline; await sleep(1000)) {
    const evidence = new Evidence(gather());
    if (!kept.some((turn) => owesCancel(turn, evidence.about(turn)))) return;
  }
}
