/** Seals and opens the parts of one run. `core/log/format.ts` defines them. */
import { RequestBody } from "../core/json/request-body.ts";
import { escapedSlicesOf, lengthOf, slicesOf } from "../core/json/slices.ts";
import { elements } from "../core/json/text.ts";
import type { Json, Slots, StoredFact, StoredRequest } from "../core/log/format.ts";
import type { LiveTurn } from "../core/run/legs.ts";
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

let lastLargeTurn = Promise.resolve();

/** Sealing a turn takes several times its size, so hundreds that end together must not all be sealed at once. */
function afterOtherLargeTurns(seal: () => Promise<Buffer>): Promise<Buffer> {
  const sealed = lastLargeTurn.then(seal);
  lastLargeTurn = Promise.allSettled([sealed]).then(() => {});
  return sealed;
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

  async sealTurn(turn: LiveTurn): Promise<Buffer> {
    const slices = slicesOfTurn(turn);
    if ((turn.input?.length ?? 0) + lengthOf(turn.output) > WORTH_SLICING)
      return afterOtherLargeTurns(() => this.sealer.sealSlices("turn", slices));
    return this.sealDeflated("turn", Buffer.concat([...slices]));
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

  private sealDeflated(slot: string, text: string | Buffer): Buffer {
    if (text.length < WORTH_DEFLATING) return this.sealer.seal(slot, text);
    return this.sealer.seal(slot, text, text.length < LEVEL_4_BELOW ? 4 : 1);
  }
}

/** The bytes of a `StoredRequest`'s JSON, as Latin-1. They are written without decoding the body. */
function* slicesOfRequest({ path, headers, body }: LiveRequest): Generator<string> {
  const ending = '"}';
  const empty = Buffer.from(JSON.stringify({ path, headers, body: "" } satisfies StoredRequest));
  yield empty.toString("latin1").slice(0, -ending.length);
  yield* escapedSlicesOf(body.bytes);
  yield ending;
}

/** The JSON of a `TurnRecord`. JSON escapes only ASCII, so the input's bytes can pass through it as Latin-1. */
function* slicesOfTurn({ input, ...rest }: LiveTurn): Generator<Buffer> {
  yield Buffer.from('{"input":');
  for (const slice of slicesOf(elements(input?.toString("latin1")))) yield Buffer.from(slice, "latin1");
  for (const [key, value] of Object.entries(rest)) {
    yield Buffer.from(`,"${key}":`);
    for (const slice of slicesOf(value)) yield Buffer.from(slice);
  }
  yield Buffer.from("}");
}
