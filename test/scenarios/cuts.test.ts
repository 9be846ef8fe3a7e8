import fc from "fast-check";
import { expect, test } from "vitest";
import { ask, saidIn, textOf } from "../support/client.ts";
import {
  call,
  checkpoint,
  DONE,
  delta,
  done,
  gateway,
  message,
  scripted,
  sse,
  streaming,
} from "../support/stage.ts";

const AT_ONCE = 300;

const shapeOf = (lifecycle) =>
  fc.record({
    // Each has a character of several bytes, so that some cuts fall inside one.
    text: fc.constantFrom("café", "日本🙂", 'é "b"\n'),
    lifecycle: fc.constant(lifecycle),
    lineEnd: fc.constantFrom("\n", "\r\n"),
    dialect: fc.constantFrom("upstream", "openai"),
  });

const itemsOf = (text) => [
  message(`1 ${text}`),
  call("c"),
  { type: "function_call_output", call_id: "c", output: "2" },
  checkpoint("first"),
  message("3"),
  checkpoint("second"),
  message(`4 ${text}`),
];

/** A stateless agent's next leg: from where the history leaves off to a checkpoint, or to the end. */
function legAfter(history, { text, lifecycle, lineEnd }) {
  const known = (item) =>
    history.some(
      (one) => one.type === item.type && (item.step ? one.id === item.id : textOf(one) === textOf(item)),
    );
  const all = itemsOf(text);
  const rest = all.slice(all.findLastIndex(known) + 1);
  const items = rest.slice(0, rest.findIndex((item) => item.step) + 1 || undefined);
  const step = lifecycle ? {} : { step: 1 };
  const events = items.flatMap((item) => [
    ...(item.type === "message" ? [delta(textOf(item), "m", step)] : []),
    done(item, { ...step, id: undefined }),
  ]);
  const framed = lifecycle
    ? [{ type: "response.created", response: {} }, ...events, { type: "response.completed", response: {} }]
    : [...events, DONE];
  return { items, bytes: Buffer.from(sse(...framed).replaceAll("\n", lineEnd)) };
}

test.each([
  ["sparse", "a reset", 1],
  ["sparse", "a proper end of body", 2],
  ["lifecycle", "a reset", 3],
  ["lifecycle", "a proper end of body", 4],
])(
  "a %s run of three legs that is cut at any byte by %s is whole, and every frame parses",
  async (form, how, seed) => {
    const property = fc.asyncProperty(shapeOf(form === "lifecycle"), async (shape) => {
      // Each prompt is the byte of its run at which to cut.
      const left = new Map();
      const upstream = await scripted((response, { body: { input } }) => {
        const prompt = input[0].content;
        const { bytes } = legAfter(input, shape);
        const cut = left.get(prompt) ?? Number(prompt);
        left.set(prompt, cut < bytes.length ? Infinity : cut - bytes.length);
        if (cut >= bytes.length || how !== "a reset") streaming(response).end(bytes.subarray(0, cut));
        else streaming(response).write(bytes.subarray(0, cut), () => response.destroy());
      });
      const proxy = await gateway(upstream, { THROUGHLINE_DIALECT: shape.dialect });
      const ever = 1_000_000;
      await proxy.post(ask(String(ever)));
      const length = ever - left.get(String(ever));
      expect([upstream.requests.length, length > 900]).toEqual([3, true]);

      let next = 0;
      const client = async () => {
        for (let cut = next++; cut < length; cut = next++) {
          const answer = await proxy.post(ask(String(cut)));
          const lines = answer.text.split("\n").filter((line) => !/^(event: |data: \[DONE\]$|$)/.test(line));
          expect(lines.map((line) => JSON.parse(line.slice("data: ".length)))).toEqual(answer.events);
          expect([cut, answer.error, saidIn(answer.items)]).toEqual([
            cut,
            undefined,
            saidIn(itemsOf(shape.text)),
          ]);
        }
      };
      await Promise.all(Array.from({ length: AT_ONCE }, client));
      await proxy.stop();
    });
    // One shape is over a thousand runs on real sockets. Raise this to try more.
    await fc.assert(property, { seed, numRuns: 1, endOnFailure: true });
  },
  240_000,
);
