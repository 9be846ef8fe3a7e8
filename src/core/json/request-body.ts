import { type Outline, outlineOf } from "./outline.ts";
import { isJson } from "./syntax.ts";
import { editsFor, type Span } from "./text.ts";
import { type JsonObject, parseJson } from "./value.ts";

const LIST = 0x5b;

/**
 * A request's JSON, kept as its UTF-8 bytes, which lie outside the heap. Most of a request is history that only a
 * follow-up needs, so a member is decoded each time that it is asked for, and no text is kept.
 *
 * The bytes may not be valid JSON. Every method is safe on them, but check `isValid` before building a follow-up.
 */
export class RequestBody {
  readonly bytes: Buffer;
  /** What has been worked out so far. It is shared with each body that is made from this one. */
  private readonly known: { outline?: Outline; isValid?: boolean; validMembers?: Map<string, boolean> };

  constructor(source: Buffer | string | RequestBody) {
    if (source instanceof RequestBody) this.bytes = source.bytes;
    else this.bytes = typeof source === "string" ? Buffer.from(source) : source;
    this.known = source instanceof RequestBody ? source.known : {};
  }

  get outline(): Outline {
    this.known.outline ??= outlineOf(this.bytes);
    return this.known.outline;
  }

  /** Whether the body is a JSON object. The first call reads every byte. */
  get isValid(): boolean {
    this.known.isValid ??=
      this.outline.members !== undefined && this.isJsonAt({ start: 0, end: this.bytes.length });
    return this.known.isValid;
  }

  /** The body as if it had been parsed, for reading fields by name. Each is parsed when it is first read. */
  get fields(): JsonObject {
    const parsed = new Map<string, unknown>();
    const read = (key: string) => {
      if (!parsed.has(key)) parsed.set(key, this.value(key));
      return parsed.get(key);
    };
    return new Proxy({}, { get: (_, key) => read(String(key)) });
  }

  text(): string {
    return this.bytes.toString();
  }

  /** The bytes of the member's value. They are not copied. */
  bytesOf(key: string): Buffer | undefined {
    const span = this.spanOf(key);
    return span && this.bytes.subarray(span.start, span.end);
  }

  /** The member's JSON, unless the member is missing or malformed. */
  member(key: string): string | undefined {
    return this.isMalformed(key) ? undefined : this.textOf(key);
  }

  /** As `member`, with no check. For a body that is known to be valid. */
  textOf(key: string): string | undefined {
    const span = this.spanOf(key);
    return span && this.bytes.toString("utf8", span.start, span.end);
  }

  /** A malformed member's value is its text, so that no check takes the member for a missing one. */
  value(key: string): unknown {
    const text = this.textOf(key);
    const value = text === undefined ? undefined : parseJson(text);
    return value === undefined ? text : value;
  }

  has(key: string): boolean {
    return (this.textOf(key) ?? "null") !== "null";
  }

  isList(key: string): boolean {
    const span = this.spanOf(key);
    return span !== undefined && this.bytes[span.start] === LIST;
  }

  isMalformed(key: string): boolean {
    const span = this.spanOf(key);
    if (!span || this.known.isValid) return false;
    this.known.validMembers ??= new Map();
    const { validMembers } = this.known;
    if (!validMembers.has(key)) validMembers.set(key, this.isJsonAt(span));
    return !validMembers.get(key);
  }

  /** How many bytes the member's value takes. */
  sizeOf(key: string): number {
    const span = this.spanOf(key);
    return span ? span.end - span.start : 0;
  }

  /** The request with these members set and every other byte as it was, so that its prompt cache still hits. */
  with(members: Record<string, string>): Buffer {
    const { bytes } = this;
    const parts: Buffer[] = [];
    let at = 0;
    for (const { start, end, text } of editsFor(
      members,
      new Map(this.outline.members),
      bytes.lastIndexOf("}"),
    )) {
      parts.push(bytes.subarray(at, start), Buffer.from(text));
      at = end;
    }
    return Buffer.concat([...parts, bytes.subarray(at)]);
  }

  /** A valid request written anew, with each key once. A change to `undefined` removes the member. */
  rewritten(changes: Record<string, string | undefined>): RequestBody {
    const { bytes, outline } = this;
    const values = new Map(
      outline.members?.map(([key, { start, end }]) => [key, bytes.subarray(start, end)]),
    );
    for (const [key, text] of Object.entries(changes)) {
      if (text === undefined) values.delete(key);
      else values.set(key, Buffer.from(text));
    }
    const parts: Buffer[] = [Buffer.from("{")];
    const members: Outline["members"] = [];
    let end = 1;
    for (const [key, value] of values) {
      const name = Buffer.from(`${members.length > 0 ? "," : ""}${JSON.stringify(key)}:`);
      const start = end + name.length;
      end = start + value.length;
      parts.push(name, value);
      members.push([key, { start, end }]);
    }
    const body = new RequestBody(Buffer.concat([...parts, Buffer.from("}")]));
    body.known.outline = { ...outline, members, cuts: [] };
    return body;
  }

  /** As in `JSON.parse`, the last of two equal keys wins. */
  private spanOf(key: string): Span | undefined {
    return this.outline.members?.findLast(([name]) => name === key)?.[1];
  }

  /** JSON's syntax is all ASCII, and Latin-1 is much quicker to decode than UTF-8. */
  private isJsonAt({ start, end }: Span): boolean {
    return isJson(this.bytes.toString("latin1", start, end));
  }
}
