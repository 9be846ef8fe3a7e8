/** Seals and opens the parts of one run. `log/format.ts` says what they are. */
import { headerOfFormat1 } from "../format-1/header.ts";
import { lengthOf, slicesOf } from "../json/slices.ts";
import type { Raw } from "../json/text.ts";
import type { Json, Slots, StoredFact, TurnRecord } from "../log/format.ts";
import { formatOf, type Keyring, type Sealer } from "./keyring.ts";
import type { StoredEntry } from "./store.ts";

const WORTH_DEFLATING = 1024;
/** A harder try takes three times as long for a tenth less. That pays for a short answer, which is one entry. */
const WORTH_EFFORT = 64 * 1024;

export class Records {
  private readonly sealer: Sealer;

  constructor(keyring: Keyring, runId: string) {
    this.sealer = keyring.sealerFor(runId);
  }

  seal<S extends Exclude<keyof Slots, "turn">>(slot: S, value: Slots[S]): Buffer {
    return this.sealer.seal(slot, JSON.stringify(value));
  }

  sealTurn(turn: TurnRecord): Promise<Buffer> {
    return this.sealLarge("turn", turn);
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

  /** `index` is that of the last write. Those before it are JSON already. */
  sealEntry(index: number, writes: (Raw | StoredFact[])[]): Promise<Buffer> {
    return this.sealLarge(`entry/${index}`, writes);
  }

  openEntry({ index, sealed }: StoredEntry): string {
    return this.sealer.open(`entry/${index}`, sealed);
  }

  private async sealLarge(slot: string, value: unknown): Promise<Buffer> {
    const length = lengthOf(value);
    if (length < WORTH_DEFLATING) return this.sealer.seal(slot, [...slicesOf(value)].join(""));
    return this.sealer.sealDeflated(slot, slicesOf(value), length < WORTH_EFFORT ? 6 : 1);
  }
}
