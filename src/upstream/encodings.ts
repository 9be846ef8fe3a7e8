import type { Transform } from "node:stream";
import { createBrotliDecompress, createUnzip, type Zlib } from "node:zlib";

export type Unpacker = Transform & Zlib;

const UNPACKERS = new Map<string, () => Unpacker>([
  ["gzip", createUnzip],
  ["x-gzip", createUnzip],
  ["deflate", createUnzip],
  ["br", createBrotliDecompress],
]);

export const KNOWN_ENCODINGS = "gzip, deflate or br";

/** A body's `content-encoding`, if it has one. */
export function encodingOf(header: string | string[] | undefined): string | undefined {
  const encoding = header?.toString().trim().toLowerCase();
  return encoding === "identity" ? undefined : encoding || undefined;
}

export function unpackerFor(encoding: string): Unpacker | undefined {
  return UNPACKERS.get(encoding)?.();
}
