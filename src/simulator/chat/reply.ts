/** Sends an answer, whole or as a stream, with the faults that only this simulator has. */
import { setTimeout as sleep } from "node:timers/promises";
import { type Fields, objectsIn } from "../json.ts";
import { Refusal } from "../model-api.ts";
import { errorBody, newId } from "../openai.ts";
import type { Reply } from "../reply.ts";
import type { ChatRequest } from "./request.ts";
import type { Answer } from "./script.ts";
import type { Switches } from "./switches.ts";

/** Each number counts the chunks that come before the fault. */
export interface ChatFault extends Partial<Pick<Switches, "afterQuote" | "prefix">> {
  /** Ends with the reason `abort` and `[DONE]`, as vLLM does when it shuts down. */
  abortAfter?: number;
  /** Sends an overload as an error chunk, and then `[DONE]`. */
  errorAfter?: number;
  /** Waits for `until`. Without that, it stalls until the client leaves. */
  holdAfter?: number;
  until?: Promise<unknown>;
}

const DONE = "[DONE]";

const overloaded = () => new Refusal(503, "The server is overloaded.", null, "server_is_overloaded");

/** With no chunks to count, a hold or an error comes before the whole answer. */
export async function sendWhole(reply: Reply, request: ChatRequest, answer: Answer, fault: ChatFault) {
  if (fault.errorAfter !== undefined) throw overloaded();
  if (fault.holdAfter !== undefined) await hold(reply, fault);
  const message = messageOf(answer.deltas.slice(0, fault.abortAfter));
  const reason = fault.abortAfter === undefined ? answer.finish : "abort";
  await reply.json({
    ...envelopeOf(request, "chat.completion"),
    choices: eachChoice(request, { message, logprobs: null, finish_reason: reason }),
    usage: usageOf(request, answer),
  });
}

export async function sendStream(
  reply: Reply,
  request: ChatRequest,
  answer: Answer,
  fault: ChatFault,
  { deltaMs }: Switches,
): Promise<void> {
  const envelope = envelopeOf(request, "chat.completion.chunk");
  const chunksOf = (delta: Fields, reason: string | null = null) =>
    eachChoice(request, { delta, logprobs: null, finish_reason: reason }).map((choice) =>
      JSON.stringify({ ...envelope, choices: [choice] }),
    );
  const usage = JSON.stringify({ ...envelope, choices: [], usage: usageOf(request, answer) });
  const frames = [
    ...[{ role: "assistant", content: "" }, ...answer.deltas].flatMap((delta) => chunksOf(delta)),
    ...chunksOf({}, answer.finish),
    ...(request.wantsUsage ? [usage] : []),
    DONE,
  ];
  const endAfter = (count: number, last: string[]) => frames.splice(count, frames.length, ...last, DONE);
  const { abortAfter = frames.length, errorAfter = frames.length } = fault;
  // An answer that has its finish reason can no longer be aborted.
  if (abortAfter <= (answer.deltas.length + 1) * request.choices) endAfter(abortAfter, chunksOf({}, "abort"));
  else if (errorAfter < frames.length) endAfter(errorAfter, [JSON.stringify(errorBody(overloaded()))]);

  await reply.openStream({ "cache-control": "no-cache" });
  for (const [at, frame] of frames.entries()) {
    if (fault.holdAfter === at) await hold(reply, fault);
    if (reply.closed) return;
    if (deltaMs > 0 && at > 0) await sleep(deltaMs);
    await reply.frame(frame);
  }
  reply.end();
}

async function hold(reply: Reply, { until }: ChatFault): Promise<void> {
  reply.received.held = true;
  await (until ?? new Promise<void>((resolve) => reply.onClose(resolve)));
}

function envelopeOf({ model }: ChatRequest, object: string): Fields {
  return { id: newId("chatcmpl"), object, created: Math.floor(Date.now() / 1000), model };
}

function eachChoice({ choices }: ChatRequest, choice: Fields): Fields[] {
  return Array.from({ length: choices }, (_, index) => ({ index, ...choice }));
}

function usageOf({ messages, choices }: ChatRequest, { deltas }: Answer): Fields {
  const prompt = Math.ceil(JSON.stringify(messages).length / 4);
  const completion = deltas.length * choices;
  return { prompt_tokens: prompt, completion_tokens: completion, total_tokens: prompt + completion };
}

function messageOf(deltas: Fields[]): Fields {
  const message: Fields = { role: "assistant", content: null };
  for (const [key, piece] of deltas.flatMap((delta) => Object.entries(delta))) {
    const before = message[key];
    message[key] = Array.isArray(piece) ? [...objectsIn(before), ...piece] : `${before ?? ""}${piece}`;
  }
  if (message.tool_calls) message.tool_calls = callsOf(objectsIn(message.tool_calls));
  return message;
}

function callsOf(pieces: Fields[]): Fields[] {
  return pieces
    .filter(({ id }) => id)
    .map(({ index, ...call }) => {
      const parts = objectsIn(pieces.filter((piece) => piece.index === index).map((piece) => piece.function));
      const whole = parts.map((part) => part.arguments).join("");
      return { ...call, function: { ...parts[0], arguments: whole } };
    });
}
