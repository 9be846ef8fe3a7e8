/** Seals and opens the parts of one run. `core/log/format.ts` defines them. */
import { RequestBody } from "../core/json/request-body.ts";
import { escapedSlicesOf, lengthOf, slicesOf } from "../core/json/slices.ts";
import type { Json, Slots, StoredFact, StoredRequest, TurnRecord } from "../core/log/format.ts";
import { headerOfFormat1 } from "./format-1/header.ts";
import { formatOf, type Keyring, type Sealer } from "./keyring.ts";
import type { StoredEntry } from "./store.ts";

const WORTH_DEFLATING = 1024;
/** Level 4 takes three times as long as level 1, and saves a tenth. That pays for a short answer, which is one entry. */
const LEVEL_4_BELOW = 64 * 1024;
/** Shorter text is deflated in a few milliseconds, so it need not leave the main thread. */
const WORTH_SLICING = 256 * 1024;

/** A `StoredRequest` as a live run holds it. */
export interface LiveRequest extends Omit<StoredRequest, "body"> {
  body: RequestBody;
}

export class Records {
  private readonly sealer: Sealer;

  constructor(keyring: Keyring, runId: string) {
    this.sealer = keyring.sealerFor(runId);
  }

  seal<S extends Exclude<keyof Slots, "turn">>(slot: S, value: Slots[S]): Buffer {
    return this.sealer.seal(slot, JSON.stringify(value));
  }

  sealRequest(request: LiveRequest): Promise<Buffer> {
    return this.sealer.sealPlainSlices("request", slicesOfRequest(request));
  }

  openRequest(sealed: Buffer): LiveRequest {
    const request = this.open("request", sealed);
    return { ...request, body: new RequestBody(request.body) };
  }

  async sealTurn(turn: TurnRecord): Promise<Buffer> {
    if (lengthOf(turn) > WORTH_SLICING) return this.sealer.sealSlices("turn", slicesOf(turn));
    return this.sealDeflated("turn", JSON.stringify(turn));
  }

  /** Of the slots, only the header has another shape in format 1. */
  open<S extends keyof Slots>(slot: S, sealed: Buffer): Slots[S] {
    const text = this.sealer.open(slot, sealed);
    if (slot === "header" && formatOf(sealed) === 1) return headerOfFormat1(text) as Slots[S];
    return JSON.parse(text) as Slots[S];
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
    if (text.length < WORTH_DEFLATING) return this.sealer.seal(slot, text);
    return this.sealer.seal(slot, text, text.length < LEVEL_4_BELOW ? 4 : 1);
  }
}

/** The JSON of a `StoredRequest`, written without decoding the body. */
function* slicesOfRequest({ path, headers, body }: LiveRequest): Generator<string | Buffer> {
  const ending = '"}';
  yield JSON.stringify({ path, headers, body: "" } satisfies StoredRequest).slice(0, -ending.length);
  yield* escapedSlicesOf(body.bytes);
  yield ending;
}
