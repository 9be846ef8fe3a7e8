/**
 * Sealing. A sealed value is
 *
 *     format (1 byte) | secret's id (4) | nonce (12) | AES-256-GCM ciphertext | tag (16)
 *
 * Each run has a key of its own. That binds a value to its run, and keeps every key far below the
 * 2^32 random nonces that GCM allows. The value's slot in the run is authenticated with it.
 */
import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { GatewayError } from "../errors.ts";

const FORMAT = 1;

const CIPHER = "aes-256-gcm";
const LABEL_BYTES = 5;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

interface Secret {
  text: string;
  /** The format and the secret's id. */
  label: Buffer;
}

function derive(secret: string, purpose: string, text: string): Buffer {
  return createHmac("sha256", secret).update(`throughline/${FORMAT}/${purpose}\n`).update(text).digest();
}

export class Keyring {
  private readonly secrets: Secret[];

  /** What never leaves the process needs no configured secret. */
  constructor(secrets = [randomBytes(32).toString("hex")]) {
    this.secrets = secrets.map((text) => ({
      text,
      label: Buffer.concat([Buffer.of(FORMAT), derive(text, "id", "")], LABEL_BYTES),
    }));
  }

  /** A keyed hash under each secret. Write the first and look for all, and names survive a rotation. */
  names(...parts: unknown[]): [string, ...string[]] {
    const text = JSON.stringify(parts);
    return this.secrets.map((secret) => derive(secret.text, "name", text).toString("hex")) as [
      string,
      ...string[],
    ];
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

  seal(slot: string, text: string): Buffer {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.key(0), nonce).setAAD(Buffer.from(slot));
    const { label } = this.secrets[0] as Secret;
    return Buffer.concat([label, nonce, cipher.update(text, "utf8"), cipher.final(), cipher.getAuthTag()]);
  }

  open(slot: string, sealed: Buffer): string {
    if (sealed[0] !== FORMAT) {
      throw unreadable(`has format ${sealed[0]}, and this release reads format ${FORMAT}`);
    }
    const position = this.secrets.findIndex(({ label }) => label.equals(sealed.subarray(0, LABEL_BYTES)));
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
      return Buffer.concat([
        decipher.update(sealed.subarray(start, -TAG_BYTES)),
        decipher.final(),
      ]).toString();
    } catch {
      throw unreadable("has been altered");
    }
  }

  private key(position: number): Buffer {
    this.keys[position] ??= derive((this.secrets[position] as Secret).text, "seal", this.runId);
    return this.keys[position];
  }
}

function unreadable(why: string): GatewayError {
  return new GatewayError({ code: "stored_data_unreadable", message: `The run's stored data ${why}.` });
}
