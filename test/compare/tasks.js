/** What the stand-in model says, in no protocol's terms, and the places in it where a fault can fall. */

export const QUESTION = "How large is the lake?";
export const THANKS = "Thank you, that is all.";
/** The reply to the next turn, be that thanks or a tool's result. */
export const CLOSING = "Glad to have been of help with the lake.";
export const TOOL = { name: "look_up", input: { lake: "Geneva", fields: ["area", "depth"] } };

/** The model that clients ask for, and the one that stands in for it where a cell names a fallback. */
export const [MODEL, FALLBACK_MODEL] = ["stand-in", "spare"];

/** A token is one delta, of this many characters. */
export const TOKEN_SIZE = 5;

const thought = { type: "thought", text: "The user wants an area, so I will give it in square kilometres." };
const hiddenThought = { ...thought, isHidden: true };
const call = { type: "call", input: TOOL.input };
const secondCall = { type: "call", input: { lake: "Constance", fields: ["area"] } };
const text = (words) => ({ type: "text", text: words });
const intro = text("I will look that up in the register of lakes before I answer.");
const answer = text(
  "The lake covers 580.03 square kilometres, of which three fifths are Swiss. It is 310 metres deep at most.",
);
const essay = Array.from({ length: 64 }, (_, at) => `Bay ${at + 10} adds a little to the lake.`).join(" ");

export const TASKS = {
  text: [thought, answer],
  json: [thought, text('{"area":580.03}')],
  call: [thought, intro, call],
  // opencode keeps what it had of a broken attempt, which would void the signature of a later thought.
  "call without thinking": [intro, call],
  "parallel calls": [hiddenThought, intro, call, secondCall],
  "calls without text": [hiddenThought, call, secondCall],
  search: [intro, { type: "search" }, { type: "result" }, answer],
  pause: [intro, { type: "search", pauses: true }, { type: "result" }, answer],
  essay: [thought, text(essay)],
};

/**
 * A fault falls just before the step with the key `at`. That is a point in the leg, or a block's index
 * with `start` or with an offset in its text.
 */
export const PLACES = {
  "before headers": { task: "text", at: "headers" },
  "after the opening event": { task: "text", at: "opening" },
  "in thinking": { task: "text", at: "0:20" },
  "in hidden thinking": { task: "parallel calls", at: "0:20" },
  "between thinking and text": { task: "text", at: "1:start" },
  "in text": { task: "text", at: "1:65" },
  "in a number": { task: "json", at: "1:10" },
  "between text and a call": { task: "call", at: "2:start" },
  "in a tool call": { task: "call without thinking", at: "1:15" },
  "between parallel calls": { task: "parallel calls", at: "3:start" },
  "in a second call, with no text": { task: "calls without text", at: "2:15" },
  "after a server tool's result": { task: "search", at: "3:start" },
  "after the stop reason": { task: "text", at: "ending" },
  "before a follow-up's headers": { task: "pause", at: "follow-up headers" },
  "after a follow-up's opening event": { task: "pause", at: "follow-up opening" },
  "in a follow-up's text": { task: "pause", at: "3:65" },
};

/** From here on a slow call is slow. Even the shortest call has four more deltas. */
export const SLOW_CALL = { task: "call without thinking", at: "1:5" };

export const callsOf = (task) =>
  task.flatMap(({ type, input }) => (type === "call" ? { name: TOOL.name, input } : []));

export const textsOf = (task) => task.flatMap((block) => (block.type === "text" ? block.text : []));
