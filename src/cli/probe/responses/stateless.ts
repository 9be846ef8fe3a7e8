/** With `store: false`, cuts a text in half, asks for the rest as the gateway would, and sends a next turn. */
import { asObject, asString, type JsonObject } from "../../../core/json/value.ts";
import { Seam, type SeamVerdict } from "../../../protocols/mending/seam.ts";
import { Request } from "../../../protocols/responses/request.ts";
import { requestAfter } from "../../../protocols/responses/stateless/follow-up.ts";
import { ITEM_ADDED, ITEM_DONE, isTerminal, TEXT_DELTA } from "../../../protocols/responses-format/events.ts";
import { type Exchange, exchange } from "../exchange.ts";
import { describeRefusal, judgeFailure } from "../openai.ts";
import { confirmed, contradicted, notSeen, type Questions } from "../verdicts.ts";
import type { Target } from "./trial.ts";

/** A request is missing if an earlier one did not give what it needs. */
interface StatelessTrial {
  first: Exchange;
  mend?: Exchange;
  /** Sent only if the mend continued the text. */
  nextTurn?: Exchange;
}

/** Half of such a text is longer than a quote, as most texts are when they break. */
const ENOUGH_TEXT = 200;

export const STATELESS_QUESTIONS: Questions<StatelessTrial> = {
  "With `store: false`, the model repeats a quote and goes on"({ first, mend, nextTurn }) {
    if (!mend)
      return notSeen(first.failure ? `The request failed: ${first.failure}` : "It needs a text to cut.");
    if (mend.failure) return judgeFailure(mend, [400, 404, 422]);
    if (nextTurn) return confirmed();
    if (mend.events.some(isFailure)) return notSeen("The reply ended in an error.");
    return contradicted("A break in a text will not be mended, unless THROUGHLINE_HOLD is `all`.");
  },

  "With `store: false`, the turn after a mend is accepted"({ nextTurn }) {
    if (!nextTurn) return notSeen("It needs a text that was mended.");
    if (nextTurn.failure) return judgeFailure(nextTurn, [400, 404, 422]);
    return nextTurn.events.some(isFailure) ? notSeen("The reply ended in an error.") : confirmed();
  },
};

export async function runStatelessTrial(
  { upstream, headers, path, query }: Target,
  model: string,
  prompt: string,
): Promise<StatelessTrial> {
  const url = query.size > 0 ? `${path}?${query}` : path;
  const send = (body: JsonObject, enough: (event: JsonObject) => boolean) =>
    exchange(upstream, { method: "POST", path: url, headers, body, enough, describeRefusal });
  const input = [{ role: "user", content: prompt }];
  const body = { model, input, store: false, stream: true, include: ["reasoning.encrypted_content"] };

  let text = "";
  const first = await send(body, (event) => {
    text += textIn(event);
    return text.length >= ENOUGH_TEXT || (text !== "" && event.type === ITEM_DONE);
  });
  const characters = [...text.trimEnd()];
  const said = characters.slice(0, Math.ceil(characters.length / 2)).join("");
  if (said.trim() === "") return { first };

  const seam = new Seam(said);
  const request = new Request(JSON.stringify(body));
  const after = (words: string, hidden?: Seam) =>
    JSON.parse(requestAfter(request, itemsEndingIn(first.events, words), 0, hidden).toString());
  let verdict = "undecided" as SeamVerdict;
  const mend = await send(after(said, seam), (event) => {
    if (event.type === TEXT_DELTA) verdict = seam.add(textIn(event));
    return verdict !== "undecided";
  });
  if (typeof verdict === "string") return { first, mend };

  const next = after(said + verdict.rest);
  next.input.push({ role: "user", content: "Thank you. Reply with one word." });
  const nextTurn = await send(next, ({ type }) => type === ITEM_ADDED || isTerminal(asString(type)));
  return { first, mend, nextTurn };
}

/** The items that a client would have if the stream's first text were these words. */
function itemsEndingIn(events: JsonObject[], text: string): string[] {
  const before = events.slice(
    0,
    events.findIndex(({ type }) => type === TEXT_DELTA),
  );
  const finished = before.filter(({ type }) => type === ITEM_DONE).map(({ item }) => item);
  const opened = asObject(before.findLast(({ type }) => type === ITEM_ADDED)?.item);
  const content = [{ type: "output_text", text, annotations: [] }];
  const own = opened?.type === "message" ? opened : { type: "message", role: "assistant" };
  return [...finished, { ...own, status: "completed", content }].map((item) => JSON.stringify(item));
}

const textIn = ({ type, delta }: JsonObject) => (type === TEXT_DELTA && asString(delta)) || "";

const isFailure = ({ type }: JsonObject) => type === "error" || type === "response.failed";
