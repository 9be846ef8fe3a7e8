/** Serialising a value that may hold a text of 30 MB, without making another copy of that text. */
import { escaped } from "./text.ts";

const SLICE = 64 * 1024;

/** Estimates the length of the value's JSON. */
export function lengthOf(value: unknown): number {
  if (typeof value === "string") return value.length + 3;
  if (typeof value !== "object" || value === null) return 8;
  if (isNumbers(value)) return 2 * value.length;
  return (Array.isArray(value) ? value : Object.values(value)).reduce(
    (sum: number, part) => sum + lengthOf(part),
    16,
  );
}

/** The value's JSON, in slices of at least `SLICE` characters, except the last. */
export function* slicesOf(value: unknown): Generator<string> {
  let slice = "";
  for (const token of tokensOf(value)) {
    slice += token;
    if (slice.length < SLICE) continue;
    yield slice;
    slice = "";
  }
  yield slice;
}

/**
 * What `escaped` would make of this UTF-8 text, without decoding it. JSON escapes only ASCII characters, so every
 * other byte can pass through as a character of Latin-1. The slices are to be encoded as Latin-1 again.
 */
export function* escapedSlicesOf(bytes: Buffer): Generator<string> {
  for (let at = 0; at < bytes.length; at += SLICE) yield escaped(bytes.toString("latin1", at, at + SLICE));
}

function* tokensOf(value: unknown): Generator<string> {
  if (isNumbers(value) || lengthOf(value) <= SLICE) yield JSON.stringify(value);
  else if (typeof value === "string") {
    yield '"';
    // Half a surrogate pair is escaped, and is joined to its other half again when it is parsed.
    for (let at = 0; at < value.length; at += SLICE) yield escaped(value.slice(at, at + SLICE));
    yield '"';
  } else if (Array.isArray(value)) {
    for (const [position, part] of value.entries()) {
      yield position > 0 ? "," : "[";
      yield* tokensOf(part);
    }
    yield "]";
  } else {
    const members = Object.entries(value as object).filter(([, part]) => part !== undefined);
    for (const [position, [key, part]] of members.entries()) {
      yield `${position > 0 ? "," : "{"}${JSON.stringify(key)}:`;
      yield* tokensOf(part);
    }
    yield "}";
  }
}

/** Checks only the ends of the list, because walking a long list of numbers costs more than serialising it. */
function isNumbers(value: unknown): value is unknown[] {
  return Array.isArray(value) && typeof value[0] === "number" && typeof value.at(-1) === "number";
}
