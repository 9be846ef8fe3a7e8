/** Reading a request body that could become a run. */
import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import type { Room } from "../cluster/room.ts";
import { GatewayError } from "../errors.ts";
import { parsingObject } from "../json/parsing.ts";
import { nestsDeeperThan } from "../json/text.ts";
import type { JsonObject } from "../json/value.ts";
import { breatheAfter } from "../transport/breathing.ts";
import { encodingOf, KNOWN_ENCODINGS, unpackerFor } from "../transport/encodings.ts";

/** Reads the body, and has room for its text for as long as `use` takes. Its bytes lie outside the heap. */
export async function holdBody<T>(
  request: IncomingMessage,
  limit: number,
  room: Room,
  use: (text: string) => Promise<T>,
): Promise<{ bytes: Buffer; used: T }> {
  const bytes = await readBody(request, limit);
  const text = await textOf(request, bytes, limit);
  await breatheAfter(text);
  if (!room.canParse(text)) {
    const message = "The request body has more values than a replica has the memory to parse.";
    throw new GatewayError({ code: "request_too_large", message });
  }
  const share = room.take();
  try {
    share.growOrRefuse(text.length);
    return { bytes, used: await use(text) };
  } finally {
    share.release();
  }
}

/** Nothing if it is no JSON object, which makes it the upstream's to refuse. */
export async function objectIn(text: string, maxDepth: number): Promise<JsonObject | undefined> {
  if (!text.trimStart().startsWith("{")) return undefined;
  await breatheAfter(text);
  if (nestsDeeperThan(text, maxDepth)) {
    const message = `The request body nests deeper than ${maxDepth} levels.`;
    throw new GatewayError({ code: "request_too_deep", message });
  }
  for (const parsing = parsingObject(text); ; ) {
    await breatheAfter(text);
    const { done, value } = parsing.next();
    if (done) return value;
  }
}

async function readBody(request: IncomingMessage, limit: number): Promise<Buffer> {
  if (Number(request.headers["content-length"]) > limit) throw tooLarge(limit);
  // Destroying the request would take the connection with it, and the refusal could not be sent.
  const bytes = await gather(request.iterator({ destroyOnReturn: false }), limit);
  if (!bytes) throw tooLarge(limit);
  return bytes;
}

/** Empty for a body that is no text, which makes it the upstream's to refuse. */
async function textOf(request: IncomingMessage, bytes: Buffer, limit: number): Promise<string> {
  const encoding = encodingOf(request.headers["content-encoding"]);
  const plain = encoding === undefined ? bytes : await unpack(bytes, encoding, limit);
  await breatheAfter(plain);
  // Bytes that are not UTF-8 are not JSON, and decoding them would change them.
  return isUtf8(plain) ? new TextDecoder().decode(plain) : "";
}

async function unpack(bytes: Buffer, encoding: string, limit: number): Promise<Buffer> {
  const unpacker = unpackerFor(encoding);
  if (!unpacker) throw unreadable(`must be ${KNOWN_ENCODINGS}`);
  const plain = await gather(unpacker.end(bytes), limit).catch(() => {
    throw unreadable("does not fit the body");
  });
  if (!plain) throw tooLarge(limit);
  return plain;
}

/** Nothing if there are more bytes than `limit`. */
async function gather(source: AsyncIterable<Buffer>, limit: number): Promise<Buffer | undefined> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of source) {
    length += chunk.length;
    if (length > limit) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function tooLarge(limit: number): GatewayError {
  return new GatewayError({
    code: "request_too_large",
    message: `The request body is larger than ${limit} bytes.`,
  });
}

/** Passed through, the request would get half an answer if the upstream could read it and it is meant for an agent. */
function unreadable(why: string): GatewayError {
  const message = `The content-encoding ${why}. To pass the request through, send x-throughline-bypass: true.`;
  return new GatewayError({ code: "invalid_request", message, param: "content-encoding" });
}
