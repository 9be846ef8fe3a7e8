import { expect, test } from "vitest";
import { firstDelivery, nextDelivery, WITHDRAWN } from "../../../src/core/run/delivery.ts";

const FIRST = { state: "attached", replica: "a", nonce: "1" };
const SECOND = { state: "attached", replica: "b", nonce: "2" };
const EDGE = { key: "edge", patience: 1000 };
const CLOSED = { by: "client", closed: "for_now" };

const STATES = {
  created: firstDelivery(FIRST),
  createdUnread: firstDelivery(undefined),
  attached: { ...FIRST, joiner: "earlier" },
  atEdge: { ...FIRST, edge: EDGE, joiner: "earlier" },
  awaitingEdge: { state: "lost", by: "gateway", edge: EDGE, joiner: "earlier" },
  closed: { state: "lost", ...CLOSED, joiner: "earlier" },
  delivered: { state: "delivered" },
  withdrawn: { state: "withdrawn" },
};
const ALL = Object.keys(STATES);
const JOINABLE = ALL.filter((name) => name !== "delivered" && name !== "withdrawn");
const ORIGINAL = ["created", "createdUnread"];

/** An event, the only states in which it applies, and the state that follows. */
const TABLE = [
  [{ type: "reader_attached", reader: SECOND }, ALL, ({ joiner }) => ({ ...SECOND, joiner })],
  [{ type: "retry_joined", reader: SECOND, joiner: "new" }, JOINABLE, () => ({ ...SECOND, joiner: "new" })],
  [
    { type: "retry_joined", joiner: "new" },
    JOINABLE,
    ({ joiner }) => ({ state: "lost", by: "client", joiner }),
  ],
  [
    { type: "reader_lost", loss: CLOSED },
    ["created", "attached", "atEdge"],
    ({ joiner }) => ({ state: "lost", ...CLOSED, joiner }),
  ],
  [{ type: "edge_left", key: "edge", loss: CLOSED }, ["atEdge", "awaitingEdge"], () => STATES.closed],
  [{ type: "edge_left", key: "another edge", loss: CLOSED }, []],
  [{ type: "polled" }, ["closed"], (state) => ({ ...state, polled: true })],
  [{ type: "delivered", joiner: "new" }, ALL, () => ({ state: "delivered", joiner: "new" })],
  [{ type: "withdrawn" }, ORIGINAL, () => STATES.withdrawn],
  [{ type: "kept" }, ORIGINAL, ({ original, ...rest }) => rest],
];

test.each(TABLE)("the transitions of %j", (event, appliesTo, next) => {
  for (const [name, state] of Object.entries(STATES))
    expect(nextDelivery(state, event), name).toEqual(appliesTo.includes(name) ? next(state) : undefined);
});

test("after any transition, a run can no longer be withdrawn", () => {
  const later = TABLE.flatMap(([event]) =>
    ORIGINAL.flatMap((name) => nextDelivery(STATES[name], event) ?? []),
  );
  expect(later.length).toBeGreaterThan(0);
  expect(later.filter((state) => nextDelivery(state, { type: "withdrawn" }))).toEqual([]);
});

test("only a delivery applies to a state that is not known", () => {
  const applying = TABLE.filter(([event]) => nextDelivery(undefined, event));
  expect(applying.map(([{ type }]) => type)).toEqual(["delivered"]);
});

test("states are stored as the same text that released versions wrote", () => {
  const withdrawn = nextDelivery(STATES.created, { type: "withdrawn" });
  const kept = nextDelivery(STATES.createdUnread, { type: "kept" });
  expect([STATES.created, kept, withdrawn].map((state) => JSON.stringify(state))).toEqual([
    '{"state":"attached","replica":"a","nonce":"1","original":true}',
    '{"state":"lost","by":"client"}',
    WITHDRAWN,
  ]);
});
