/** The demo's client: OpenAI's own SDK, with its retries off. */
import OpenAI from "openai";

export const TOKENS = 600;
const TOKENS_BEFORE_FAULT = 40;

export const requestFor = (question) => ({
  model: "tiny",
  messages: [{ role: "user", content: `Tell me story number ${question + 1}.` }],
  max_tokens: TOKENS,
  temperature: 0,
  stream: true,
});

/** Asks `count` different questions at once. `fault` is called once every answer is well under way. */
export async function askAtOnce(url, count, fault) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", maxRetries: 0 });
  let underWay = 0;
  let faulting;
  const onUnderWay = () => {
    if (++underWay === count) faulting = fault?.();
  };
  const answers = await Promise.all(Array.from({ length: count }, (_, at) => ask(client, at, onUnderWay)));
  await faulting;
  return answers;
}

async function ask(client, question, onUnderWay) {
  const answer = { text: "", finishes: [], ids: new Set() };
  let chunks = 0;
  try {
    for await (const { id, choices } of await client.chat.completions.create(requestFor(question))) {
      answer.ids.add(id);
      answer.text += choices[0]?.delta.content ?? "";
      if (choices[0]?.finish_reason) answer.finishes.push(choices[0].finish_reason);
      if (++chunks === TOKENS_BEFORE_FAULT) onUnderWay();
    }
  } catch (error) {
    answer.error = error.message;
  }
  return answer;
}

/** How an answer differs from the one with no fault. Undefined if it is the same. */
export function differenceFrom(expected, { text, finishes, ids, error }) {
  if (error !== undefined)
    return `the error "${error}" after ${text.length} of ${expected.text.length} bytes`;
  if (text !== expected.text) {
    const same = [...text, ""].findIndex((letter, at) => letter !== expected.text[at]);
    return `${text.length} bytes, of which only the first ${same} are right`;
  }
  if (String(finishes) !== String(expected.finishes)) return `the finish reasons [${finishes}]`;
  return ids.size === 1 ? undefined : `${ids.size} ids for one completion`;
}
