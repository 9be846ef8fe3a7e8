import { PassThrough } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { HeldBody } from "../../src/server/edge/held-body.ts";

const MB = 1_000_000;

async function hold(budget, declared) {
  const request = Object.assign(new PassThrough(), { headers: declared ? { "content-length": MB } : {} });
  const [body, target] = [new HeldBody(request, 2 * MB, budget), new PassThrough()];
  body.sendTo(target);
  request.end(Buffer.alloc(MB));
  expect(await text(target)).toHaveLength(MB);
  return body;
}

test.each([true, false])(
  "bodies are held while they fit together, and all go on (length declared: %s)",
  async (declared) => {
    const budget = { left: 2 * MB };
    const bodies = [await hold(budget, declared), await hold(budget, declared), await hold(budget, declared)];
    expect(bodies.map((body) => body.canBeResent)).toEqual([true, true, false]);
    for (const body of bodies) body.release();
    expect(budget.left).toBe(2 * MB);
  },
);
