/** The usage of several legs as that of one message. */
import { addUp, type JsonObject } from "../../core/json/value.ts";

export type UsageTotal = {
  legs: number;
  total: JsonObject;
  /** Each leg's own iterations, or one that stands for the leg. */
  iterations: unknown[];
  /** Whether any leg listed its own. */
  itemised: boolean;
};

const NO_USAGE: UsageTotal = { legs: 0, total: {}, iterations: [], itemised: false };

export function addUsage(leg: JsonObject, before = NO_USAGE): UsageTotal {
  const { iterations, ...counts } = leg;
  const listed = Array.isArray(iterations) && iterations.length > 0;
  return {
    legs: before.legs + 1,
    total: addUp(before.total, counts),
    iterations: [...before.iterations, ...(listed ? iterations : [{ type: "message", ...counts }])],
    itemised: before.itemised || listed,
  };
}

/** The AI SDK sums `iterations` in place of the totals, so the list covers every leg or is absent. */
export function usageOf({ total, iterations, itemised }: UsageTotal): JsonObject {
  return itemised ? { ...total, iterations } : total;
}
