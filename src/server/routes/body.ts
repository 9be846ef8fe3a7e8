/** Reads as much of a request body as it takes to decide whether the request becomes a run. */
import { isUtf8 } from "node:buffer";
import { GatewayError } from "../../core/errors.ts";
import { PARSED_AT_ONCE, parsingObject } from "../../core/json/parsing.ts";
import { RequestBody } from "../../core/json/request-body.ts";
import type { JsonObject } from "../../core/json/value.ts";
import { encodingOf, KNOWN_ENCODINGS, unpackerFor } from "../../upstream/encodings.ts";
import type { Api } from "../../upstream/routes.ts";
import { yieldIfLarge } from "../../upstream/yielding.ts";
import type { Exchange } from "./pass-through.ts";
import { tooLarge, type Upload, type Uploads } from "./uploads.ts";

const BYTE_ORDER_MARK = Buffer.from("\ufeff");

/** Reserves memory for parsing and sealing the body while `use` runs. The body is empty if it is not UTF-8. */
export async function withBody<T>(
  uploads: Uploads,
  upload: Upload,
  { request, api }: Exchange,
  patience: number,
  use: (body: RequestBody) => Promise<T>,
): Promise<T> {
  const limit = api.config.maxBodyBytes;
  const encoding = encodingOf(request.headers["content-encoding"]);
  upload.expectWhole();
  return uploads.withHeapFor(encoding === undefined ? upload.length : limit, patience, async (shrink) => {
    const plain = encoding === undefined ? upload.bytes() : await unpack(upload.bytes(), encoding, limit);
    const hasMark = BYTE_ORDER_MARK.every((byte, at) => plain[at] === byte);
    // Bytes that are not UTF-8 are not JSON, and decoding them would change them.
    const body = new RequestBody(isUtf8(plain) ? plain.subarray(hasMark ? BYTE_ORDER_MARK.length : 0) : "");
    if (body.outline.parsedSize > uploads.memoryBudget.bytes) {
      const message = "The request body has more values than a replica has the memory to parse.";
      throw new GatewayError({ code: "request_too_large", message });
    }
    // Sealing takes half as much memory as parsing does.
    shrink(isParsedWhole(body, api) ? plain.length : plain.length / 2);
    await yieldIfLarge(plain);
    return use(body);
  });
}

/** Returns nothing if the body is seen to be no JSON object. Refusing such a body is left to the upstream. */
export async function fieldsOf(body: RequestBody, api: Api): Promise<JsonObject | undefined> {
  const { maxJsonDepth } = api.config;
  if (body.outline.depth > maxJsonDepth) {
    const message = `The request body nests deeper than ${maxJsonDepth} levels.`;
    throw new GatewayError({ code: "request_too_deep", message });
  }
  if (!body.outline.members) return undefined;
  if (!isParsedWhole(body, api)) return body.fields;
  const { historyField: list, skimmedFields: fields } = api.protocol;
  for (const parsing = parsingObject(body.bytes, body.outline, fields && { list, fields }); ; ) {
    const { done, value } = parsing.next();
    await yieldIfLarge(body.bytes);
    if (done) return value;
  }
}

/** A field that is parsed on demand is parsed in one go, so a body with much besides its history is parsed in steps. */
function isParsedWhole(body: RequestBody, { protocol: { historyField, skimmedFields } }: Api): boolean {
  return skimmedFields !== undefined || body.bytes.length - body.sizeOf(historyField) > PARSED_AT_ONCE;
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
