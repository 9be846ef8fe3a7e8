/** Seals and opens the parts of one run. `log/format.ts` says what they are. */

import { lengthOf, slicesOf } from "../core/json/slices.ts";
import type { Json, Slots, StoredFact, TurnRecord } from "../core/log/format.ts";
import { headerOfFormat1 } from "./format-1/header.ts";
import { formatOf, type Keyring, type Sealer } from "./keyring.ts";
import type { StoredEntry } from "./store.ts";

const WORTH_DEFLATING = 1024;
/** A harder try takes three times as long for a tenth less. That pays for a short answer, which is one entry. */
const WORTH_EFFORT = 64 * 1024;
/** Less than this is deflated in a few milliseconds. */
const WORTH_SLICING = 256 * 1024;

export class Records {
  private readonly sealer: Sealer;

  constructor(keyring: Keyring, runId: string) {
    this.sealer = keyring.sealerFor(runId);
  }

  seal<S extends Exclude<keyof Slots, "turn">>(slot: S, value: Slots[S]): Buffer {
    return this.sealer.seal(slot, JSON.stringify(value));
  }

  async sealRequest(request: Slots["request"]): Promise<Buffer> {
    if (request.body.length <= WORTH_SLICING) return this.seal("request", request);
    return this.sealer.sealPlainSlices("request", slicesOf(request));
  }

  async sealTurn(turn: TurnRecord): Promise<Buffer> {
    if (lengthOf(turn) > WORTH_SLICING) return this.sealer.sealSlices("turn", slicesOf(turn));
    return this.sealDeflated("turn", JSON.stringify(turn));
  }

  /** Of these, only the header differs in format 1. */
  open<S extends keyof Slots>(slot: S, sealed: Buffer): Slots[S] {
    const text = this.sealer.open(slot, sealed);
    return (
      slot === "header" && formatOf(sealed) === 1 ? headerOfFormat1(text) : JSON.parse(text)
    ) as Slots[S];
  }

  /** For a write that a later entry will replace, and that is not worth deflating until then. */
  sealWrite(index: number, write: Json): Buffer {
    return this.sealer.seal(`entry/${index}`, `[${write}]`);
  }

  /** The write at `index`, together with those `before` it that the entry replaces. */
  async sealEntry(index: number, write: StoredFact[], before: Json[] = []): Promise<Buffer> {
    const slot = `entry/${index}`;
    if (lengthOf(write) <= WORTH_SLICING)
      return this.sealDeflated(slot, `[${[...before, JSON.stringify(write)]}]`);
    return this.sealer.sealSlices(slot, slicesOf([...before.map((text) => JSON.parse(text)), write]));
  }

  openEntry({ index, sealed }: StoredEntry): string {
    return this.sealer.open(`entry/${index}`, sealed);
  }

  private sealDeflated(slot: string, text: string): Buffer {
    return this.sealer.seal(
      slot,
      text,
      text.length < WORTH_DEFLATING ? 0 : text.length < WORTH_EFFORT ? 4 : 1,
    );
  }
}
