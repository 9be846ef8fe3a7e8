/**
 * Seals (encrypts and authenticates) what is stored. A sealed value is
 *
 *     format (1 byte) | secret's id (4) | nonce (12) | AES-256-GCM ciphertext | tag (16)
 *
 * Each run has a key of its own. That binds a value to its run, and keeps every key far below the
 * 2^32 random nonces that GCM allows. The value's slot in the run is authenticated with it.
 *
 * In format 1 the plaintext is text. From format 2 on, its first byte says whether the text after it
 * is deflated, and the format is authenticated too.
 */
import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { pipeline } from "node:stream/promises";
import { setImmediate } from "node:timers/promises";
import { createDeflateRaw, deflateRawSync, inflateRawSync } from "node:zlib";
import { GatewayError } from "../core/errors.ts";
import { FORMAT } from "../core/log/format.ts";

const CIPHER = "aes-256-gcm";
const ID_BYTES = 4;
const LABEL_BYTES = 1 + ID_BYTES;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const SLICES_BEFORE_YIELD = 8;

const PLAIN = "\0";
const DEFLATED = "\u0001";

const FORMAT_BYTE = Buffer.of(FORMAT);

let unusedNonces = Buffer.alloc(0);

/** Drawn many at a time, since a call for random bytes costs as much as sealing a write. */
function nextNonce(): Buffer {
  if (unusedNonces.length === 0) unusedNonces = randomBytes(256 * NONCE_BYTES);
  const nonce = unusedNonces.subarray(0, NONCE_BYTES);
  unusedNonces = unusedNonces.subarray(NONCE_BYTES);
  return nonce;
}

interface Secret {
  text: string;
  id: Buffer;
}

/** The 1 is not the format, and must never change: stored runs could no longer be found or opened. */
function derive(secret: string, purpose: string, text: string): Buffer {
  return createHmac("sha256", secret).update(`throughline/1/${purpose}\n`).update(text).digest();
}

export class Keyring {
  private readonly secrets: Secret[];

  /** The random default serves the in-process store, whose data never leaves the process. */
  constructor(secrets = [randomBytes(32).toString("hex")]) {
    this.secrets = secrets.map((text) => ({ text, id: derive(text, "id", "").subarray(0, ID_BYTES) }));
  }

  /** A keyed hash under each secret. Callers write the first and look up all, so that names survive a rotation. */
  names(...parts: unknown[]): [string, ...string[]] {
    const text = JSON.stringify(parts);
    const names = this.secrets.map((secret) => derive(secret.text, "name", text).toString("hex"));
    return names as [string, ...string[]];
  }

  sealerFor(runId: string): Sealer {
    return new Sealer(this.secrets, runId);
  }
}

export class Sealer {
  private readonly keys: Buffer[] = [];

  constructor(
    private readonly secrets: Secret[],
    private readonly runId: string,
  ) {}

  /** A `level` above 0 deflates the text first. Never deflate a credential: the compressed size can give it away. */
  seal(slot: string, text: string | Buffer, level = 0): Buffer {
    const { cipher, parts } = this.begin(slot);
    const plain = level > 0 ? deflateRawSync(text, { level }) : text;
    const mark = level > 0 ? DEFLATED : PLAIN;
    const body = cipher.update(
      typeof plain === "string" ? mark + plain : Buffer.concat([Buffer.from(mark), plain]),
    );
    return Buffer.concat([...parts, body, cipher.final(), cipher.getAuthTag()]);
  }

  /** Deflates off the main thread, and never holds the whole text. */
  async sealSlices(slot: string, slices: Iterable<string | Buffer>): Promise<Buffer> {
    const { cipher, parts } = this.begin(slot);
    parts.push(cipher.update(DEFLATED));
    await pipeline(slices, createDeflateRaw({ level: 1 }), async (deflated: AsyncIterable<Buffer>) => {
      for await (const chunk of deflated) parts.push(cipher.update(chunk));
    });
    return Buffer.concat([...parts, cipher.final(), cipher.getAuthTag()]);
  }

  /** For a long text that must not be deflated. Each character of a slice is one of the text's bytes. */
  async sealPlainSlices(slot: string, slices: Iterable<string>): Promise<Buffer> {
    const { cipher, parts } = this.begin(slot);
    parts.push(cipher.update(PLAIN));
    for (const slice of slices)
      if (parts.push(cipher.update(slice, "latin1")) % SLICES_BEFORE_YIELD === 0) await setImmediate();
    return Buffer.concat([...parts, cipher.final(), cipher.getAuthTag()]);
  }

  open(slot: string, sealed: Buffer): string {
    const format = formatOf(sealed);
    if (format < 1 || format > FORMAT) {
      throw unreadable(`has format ${format}, and this release reads up to format ${FORMAT}`);
    }
    if (format === 1) return this.decrypt(slot, sealed).toString();
    const plain = this.decrypt(`${format}/${slot}`, sealed);
    const body = plain.subarray(1);
    return (plain[0] === DEFLATED.charCodeAt(0) ? inflateRawSync(body) : body).toString();
  }

  private begin(slot: string) {
    const nonce = nextNonce();
    const cipher = createCipheriv(CIPHER, this.key(0), nonce).setAAD(Buffer.from(`${FORMAT}/${slot}`));
    return { cipher, parts: [FORMAT_BYTE, (this.secrets[0] as Secret).id, nonce] };
  }

  private decrypt(slot: string, sealed: Buffer): Buffer {
    const position = this.secrets.findIndex(({ id }) => id.equals(sealed.subarray(1, LABEL_BYTES)));
    if (position < 0) {
      const message =
        "The run was sealed with a secret that this replica's THROUGHLINE_SECRET does not list.";
      throw new GatewayError({ code: "secret_mismatch", message });
    }
    try {
      const start = LABEL_BYTES + NONCE_BYTES;
      const decipher = createDecipheriv(CIPHER, this.key(position), sealed.subarray(LABEL_BYTES, start), {
        authTagLength: TAG_BYTES,
      });
      decipher.setAAD(Buffer.from(slot)).setAuthTag(sealed.subarray(-TAG_BYTES));
      const plain = decipher.update(sealed.subarray(start, -TAG_BYTES));
      decipher.final();
      return plain;
    } catch {
      throw unreadable("has been altered");
    }
  }

  private key(position: number): Buffer {
    this.keys[position] ??= derive((this.secrets[position] as Secret).text, "seal", this.runId);
    return this.keys[position];
  }
}

export function formatOf(sealed: Buffer): number {
  return sealed[0] ?? 0;
}

function unreadable(why: string): GatewayError {
  return new GatewayError({ code: "stored_data_unreadable", message: `The run's stored data ${why}.` });
}
