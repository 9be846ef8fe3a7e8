import { expect, test } from "vitest";
import { RequestBody } from "../../src/core/json/request-body.ts";
import { Keyring } from "../../src/store/keyring.ts";
import { Records } from "../../src/store/records.ts";

const records = new Records(new Keyring(), "run");
const itemOf = (repeats) => JSON.stringify({ content: 'Größe "語" 😀\n\u2028\u00a0\u0085'.repeat(repeats) });

test.each([
  ["one short item", [itemOf(1)]],
  ["one long item", [itemOf(20_000)]],
  ["many items", Array(5000).fill(itemOf(3))],
  ["no item", []],
])("a request and a turn with %s open as they were sealed", async (_, items) => {
  const list = `[ ${items.join(" ,\n")} ]`;
  const request = { path: "/größe?q=語", headers: { "x-name": "Zoë" } };
  const body = new RequestBody(`{"input":${list}}`);
  const opened = records.openRequest(await records.sealRequest({ ...request, body }));
  expect([opened.path, opened.headers, opened.body.bytes.equals(body.bytes)]).toEqual([
    request.path,
    request.headers,
    true,
  ]);

  const turn = { output: items, unsettled: ["呼び出し"] };
  const sealed = await records.sealTurn({ ...turn, input: Buffer.from(list) });
  expect(records.open("turn", sealed)).toEqual({ ...turn, input: items });
});
