/** Reading parsed JSON of unknown shape. */

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function parseObject(text: string): JsonObject | undefined {
  return asObject(parseJson(text));
}

export function asObject(value: unknown): JsonObject | undefined {
  return isObject(value) ? value : undefined;
}

export function asString(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

export function asNumber(value: unknown): number | undefined {
  return typeof value === "number" && Number.isFinite(value) ? value : undefined;
}

export function asArray(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

/** False for `null`, `false`, 0, and a string, list or object with nothing in it. */
export function isFilled(value: unknown): boolean {
  return typeof value === "object" && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

/** Adds two objects of counts, such as usage. Numbers are summed, a few levels deep. For other values, `more` wins. */
export function addUp(total: JsonObject, more: JsonObject, depth = 4): JsonObject {
  const sums = new Map(Object.entries(total));
  for (const [key, value] of Object.entries(more)) {
    const before = sums.get(key);
    if (typeof value === "number") sums.set(key, value + (typeof before === "number" ? before : 0));
    else if (isObject(value) && depth > 0) sums.set(key, addUp(asObject(before) ?? {}, value, depth - 1));
    else if (value !== null || before === undefined) sums.set(key, value);
  }
  return Object.fromEntries(sums);
}

/** Merges two objects. The later one wins, except that its `null` does not replace an earlier value. */
export function overlay(earlier: JsonObject, later: JsonObject): JsonObject {
  const given = Object.entries(later).filter(([key, value]) => value !== null || !(key in earlier));
  return { ...earlier, ...Object.fromEntries(given) };
}
