/** Seals and opens the parts of one run. `log/format.ts` says what they are. */
import { headerOfFormat1 } from "../format-1/header.ts";
import { listed } from "../json/text.ts";
import type { Json, Slots, TurnRecord } from "../log/format.ts";
import { formatOf, type Keyring, type Sealer } from "./keyring.ts";
import type { StoredEntry } from "./store.ts";

export class Records {
  private readonly sealer: Sealer;

  constructor(keyring: Keyring, runId: string) {
    this.sealer = keyring.sealerFor(runId);
  }

  seal<S extends Exclude<keyof Slots, "turn">>(slot: S, value: Slots[S]): Buffer {
    return this.sealer.seal(slot, JSON.stringify(value));
  }

  sealTurn(turn: TurnRecord): Promise<Buffer> {
    return this.sealer.sealSmall("turn", JSON.stringify(turn));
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

  /** `index` is that of the last. */
  sealWrites(index: number, writes: Json[]): Promise<Buffer> {
    return this.sealer.sealSmall(`entry/${index}`, `[${listed(writes)}]`);
  }

  openEntry({ index, sealed }: StoredEntry): string {
    return this.sealer.open(`entry/${index}`, sealed);
  }
}
