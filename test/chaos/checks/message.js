/** The message that a client of the Messages API has put together, whole or not. */

/** A letter for each type of event, so that their order can be held to a pattern. */
const LETTERS = {
  message_start: "M",
  content_block_start: "s",
  content_block_delta: "d",
  content_block_stop: "e",
  message_delta: "D",
  message_stop: "S",
  error: "!",
};
const WHOLE = /^M(sd*e)+DS$/;
const BEGUN = /^(M(sd*e)*(sd*|DS?)?)?!?$/;

export function blocksOf(events) {
  const blocks = [];
  for (const { type, at, content_block, delta } of events) {
    if (type === "content_block_start") blocks.push({ ...content_block, deltas: 0 });
    const block = blocks.at(-1) ?? {};
    if (type === "content_block_stop") block.closedAt = at;
    if (type !== "content_block_delta") continue;
    block.deltas++;
    if (delta.text) block.text += delta.text;
    if (delta.thinking) block.thinking += delta.thinking;
    if (delta.signature) block.signature = delta.signature;
    if (delta.citation) block.citations = [...(block.citations ?? []), delta.citation];
    if (delta.partial_json) block.json = (block.json ?? "") + delta.partial_json;
  }
  return blocks;
}

export function messageIn({ streams }, { events, body }) {
  const closing = streams ? events.find(({ type }) => type === "message_delta")?.delta : body;
  const blocks = streams ? blocksOf(events) : (body?.content ?? []);
  return { blocks, stopReason: closing?.stop_reason, container: closing?.container };
}

export function* wellFormed(events, served) {
  const order = events.map(({ type }) => LETTERS[type] ?? "?").join("");
  if (!(served ? WHOLE : BEGUN).test(order)) yield `1: the events are not those of one message (${order})`;
  let current = -1;
  for (const { type, index } of events) {
    if (type === "content_block_start") current++;
    if (type.startsWith("content_block") && index !== current)
      yield `1: block ${current} has the index ${index}`;
  }
}
