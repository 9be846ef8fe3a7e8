import { expect, test } from "vitest";
import { Keyring } from "../../src/store/keyring.ts";

const sealed = new Keyring(["old"]).sealerFor("run").seal("header", "日本語");
const open = (secrets, run, slot, bytes = sealed) => new Keyring(secrets).sealerFor(run).open(slot, bytes);
const withCode = (code) => expect.objectContaining({ code });

test("any listed secret opens, and only a listed one", () => {
  expect(open(["new", "old"], "run", "header")).toBe("日本語");
  expect(() => open(["new"], "run", "header")).toThrow(withCode("secret_mismatch"));
});

test("a sealed value is good for one slot of one run, unaltered", () => {
  expect(() => open(["old"], "other", "header")).toThrow(withCode("stored_data_unreadable"));
  expect(() => open(["old"], "run", "request")).toThrow(withCode("stored_data_unreadable"));
  for (const position of sealed.keys()) {
    const altered = Buffer.from(sealed);
    altered[position] ^= 1;
    expect(() => open(["old"], "run", "header", altered)).toThrow();
  }
});

test("a later format is named as such", () => {
  expect(() => open(["old"], "run", "header", Buffer.concat([Buffer.of(3), sealed.subarray(1)]))).toThrow(
    /format 3/,
  );
});

test("a value cannot be passed off as one of format 1", () => {
  const relabelled = Buffer.concat([Buffer.of(1), sealed.subarray(1)]);
  expect(() => open(["old"], "run", "header", relabelled)).toThrow(withCode("stored_data_unreadable"));
});
