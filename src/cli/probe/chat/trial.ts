/** Cuts a text in half, asks for the rest in both of the gateway's ways, and sends a next turn. */
import { isFilled, type JsonObject } from "../../../core/json/value.ts";
import { chunkOf } from "../../../protocols/chat/chunk.ts";
import { Request } from "../../../protocols/chat/request.ts";
import { SeamFilter } from "../../../protocols/chat/seam-filter.ts";
import { Seam } from "../../../protocols/mending/seam.ts";
import type { Connections } from "../../../upstream/connections.ts";
import { type Exchange, exchange } from "../exchange.ts";
import { describeRefusal } from "../openai.ts";

export interface Target {
  upstream: Connections;
  headers: Record<string, string>;
  path: string;
  /** Whether the gateway would try a prefix on this kind of upstream. */
  usesPrefix: boolean;
}

export interface Mend extends Exchange {
  /** The text that a client would have got after the seam. */
  rest: string;
  /** Whether the gateway would have seen that the reply is not the rest. */
  isDiscarded: boolean;
}

/** A request is missing if an earlier one did not give what it needs. */
export interface Trial {
  usesPrefix: boolean;
  first: Exchange;
  /** The first reply's text, before the cut and after it. */
  said: string;
  unsaid: string;
  byPrefix?: Mend;
  byQuote?: Mend;
  nextTurn?: Exchange;
}

/** Half of such a text is longer than a quote, as most texts are when they break. */
const ENOUGH_TEXT = 200;
/** Enough to tell the rest of a text from its start. */
const ENOUGH_REST = 16;

export async function runTrial(target: Target, model: string, prompt: string): Promise<Trial> {
  const { upstream, headers, path, usesPrefix } = target;
  const send = (body: JsonObject, enough: (event: JsonObject) => boolean) =>
    exchange(upstream, { method: "POST", path, headers, body, enough, describeRefusal });
  const messages = [{ role: "user", content: prompt }];
  // At temperature 0 a true continuation has the first reply's words. Some hosted models refuse that field.
  const body = { model, messages, stream: true, ...(usesPrefix && { temperature: 0 }) };

  const pieces: string[] = [];
  const first = await send(body, (event) => {
    const { text } = chunkOf(event);
    if (text !== "") pieces.push(text);
    return pieces.length > 1 && pieces.join("").length >= ENOUGH_TEXT;
  });
  // A stream breaks between two chunks, so the cut is made there too.
  const half = Math.ceil(pieces.length / 2);
  const [said, unsaid] = [pieces.slice(0, half).join(""), pieces.slice(half).join("")];
  const trial = { usesPrefix, first, said, unsaid };
  if (first.failure || said.trim() === "" || unsaid.trim() === "") return trial;

  const request = new Request(JSON.stringify(body));
  async function mend(changes: Record<string, string>, filter: SeamFilter): Promise<Mend> {
    const seen = { rest: "", isDiscarded: false };
    const reply = await send(JSON.parse(request.with(changes).toString()), (event) => {
      if (isError(event)) return true;
      const chunk = chunkOf(event);
      const changed = filter.take(chunk);
      if (changed === "discard") seen.isDiscarded = true;
      else seen.rest += changed.content ?? chunk.text;
      return seen.isDiscarded || seen.rest.length >= ENOUGH_REST;
    });
    return { ...reply, ...seen };
  }
  const seam = new Seam(said);
  const noLimit = Number.POSITIVE_INFINITY;
  const byPrefix = await mend(request.withPrefix(said, noLimit), new SeamFilter(new Seam(said), said));
  const byQuote = await mend(request.withQuestion(said, seam.request, noLimit), new SeamFilter(seam));

  const rest = (usesPrefix && byPrefix.rest) || byQuote.rest;
  if (rest === "") return { ...trial, byPrefix, byQuote };
  const next = [
    { role: "assistant", content: said + rest },
    { role: "user", content: "Thank you. Reply with one word." },
  ];
  const nextTurn = await send({ ...body, messages: [...messages, ...next] }, (event) => {
    const { text, hasReasoning } = chunkOf(event);
    return text !== "" || hasReasoning;
  });
  return { ...trial, byPrefix, byQuote, nextTurn };
}

export function isError(event: JsonObject): boolean {
  const { finish } = chunkOf(event);
  return isFilled(event.error) || event.object === "error" || finish === "abort" || finish === "error";
}
