/** What the agents are asked and what they answer, and the dice. Importing it starts nothing. */

/** In every token and prompt, and the Supervisor's answers, so that a leak of any of them can be searched for. */
export const MARKER = "hush-hush";

/** Claude's and OpenAI's simulators have fixed answers, which hold the other two. */
export const holdsContent = (text) => [MARKER, "Zürich", "88 km²"].some((words) => text.includes(words));

/** mulberry32: small, and the same for a seed everywhere. */
export function seeded(seed) {
  let state = seed;
  const next = () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  return {
    below: (limit) => Math.floor(next() * limit),
    pick: (options) => options[Math.floor(next() * options.length)],
  };
}

/** A task whose prompt ends so begins with a call that needs approval. */
export const APPROVED = "-approved";

/** One whose prompt ends so takes longer than a reply is held back, or than a Stop takes to arrive. */
export const [SLOW, LEFT] = ["-slow", "-left"];
export const SLOW_FOR = 1500;

export function taskOf(prompt) {
  const step = (kind, number) => ({
    kind,
    say: `${prompt} says step ${number}`,
    result: `${prompt} has result ${number}`,
  });
  const first = prompt.endsWith(APPROVED) ? "approval" : "tool";
  return { steps: [first, "hand-off", "tool"].map(step), answer: `${prompt} has this whole answer` };
}
