/** Turns a request body that could become a run into text, and that into values. */
import { isUtf8 } from "node:buffer";
import { GatewayError } from "../../core/errors.ts";
import { parsingObject } from "../../core/json/parsing.ts";
import { nestsDeeperThan } from "../../core/json/text.ts";
import type { JsonObject } from "../../core/json/value.ts";
import { encodingOf, KNOWN_ENCODINGS, unpackerFor } from "../../upstream/encodings.ts";
import { yieldIfLarge } from "../../upstream/yielding.ts";
import type { Exchange } from "./pass-through.ts";
import { tooLarge, type Upload, type Uploads } from "./uploads.ts";

/** Reserves heap for the body's text while `use` runs. The text is empty if the body is not UTF-8. */
export async function withText<T>(
  uploads: Uploads,
  upload: Upload,
  { request, api }: Exchange,
  patience: number,
  use: (text: string) => Promise<T>,
): Promise<T> {
  const limit = api.config.maxBodyBytes;
  const encoding = encodingOf(request.headers["content-encoding"]);
  upload.expectWhole();
  return uploads.withHeapFor(encoding === undefined ? upload.length : limit, patience, async (shrink) => {
    const plain = encoding === undefined ? upload.bytes() : await unpack(upload.bytes(), encoding, limit);
    shrink(plain.length);
    await yieldIfLarge(plain);
    // Bytes that are not UTF-8 are not JSON, and decoding them would change them.
    const text = isUtf8(plain) ? new TextDecoder().decode(plain) : "";
    await yieldIfLarge(text);
    if (uploads.memoryBudget.canParse(text)) return use(text);
    const message = "The request body has more values than a replica has the memory to parse.";
    throw new GatewayError({ code: "request_too_large", message });
  });
}

/** Returns nothing if the text is no JSON object. Refusing such a body is left to the upstream. */
export async function objectIn(text: string, maxDepth: number): Promise<JsonObject | undefined> {
  if (!text.trimStart().startsWith("{")) return undefined;
  await yieldIfLarge(text);
  if (nestsDeeperThan(text, maxDepth)) {
    const message = `The request body nests deeper than ${maxDepth} levels.`;
    throw new GatewayError({ code: "request_too_deep", message });
  }
  for (const parsing = parsingObject(text); ; ) {
    await yieldIfLarge(text);
    const { done, value } = parsing.next();
    if (done) return value;
  }
}

async function unpack(bytes: Buffer, encoding: string, limit: number): Promise<Buffer> {
  const unpacker = unpackerFor(encoding);
  if (!unpacker) throw new UnreadableEncoding(`must be ${KNOWN_ENCODINGS}`);
  const chunks: Buffer[] = [];
  let length = 0;
  try {
    for await (const chunk of unpacker.end(bytes)) {
      length += chunk.length;
      if (length > limit) break;
      chunks.push(chunk);
    }
  } catch {
    throw new UnreadableEncoding("does not fit the body");
  }
  if (length > limit) throw new GatewayError(tooLarge(limit));
  return Buffer.concat(chunks);
}

/** An agent's request is refused with this error. Passed through, it could get half an answer. */
export class UnreadableEncoding extends GatewayError {
  constructor(why: string) {
    const message = `The content-encoding ${why}. To pass the request through, send x-throughline-bypass: true.`;
    super({ code: "invalid_request", message, param: "content-encoding" });
  }
}
