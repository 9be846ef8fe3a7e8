/** A sample of cuts, on real sockets. `test/core/cuts.test.ts` makes the cut at every byte. */
import { describe, expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import { gateway, scripted, streaming } from "../support/stage.ts";
import { itemsOf, legAfter, SHAPES } from "../support/three-legs.ts";
import { eventsIn } from "../support/whole-run.ts";

const CUT_EVERY = 149;

describe.each(SHAPES)("in the $dialect dialect, with lifecycle: $lifecycle,", (shape) => {
  test.each(["a reset", "a proper end of body"])(
    "a run of three legs that is cut by %s is whole, and every frame parses",
    async (how) => {
      // Each prompt is the byte of its run at which to cut.
      const left = new Map();
      const upstream = await scripted((response, { body: { input } }) => {
        const prompt = input[0].content;
        const bytes = legAfter(input, shape);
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

      const cutAt = async (cut) => {
        const answer = await proxy.post(ask(String(cut)));
        expect(eventsIn(answer)).toEqual(answer.events);
        expect([cut, answer.error, saidIn(answer.items)]).toEqual([
          cut,
          undefined,
          saidIn(itemsOf(shape.text)),
        ]);
      };
      await Promise.all(Array.from({ length: length / CUT_EVERY }, (_, index) => cutAt(index * CUT_EVERY)));
    },
  );
});
