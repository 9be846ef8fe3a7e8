/** A frame past this length is held as bytes. They lie outside the heap, and are not copied again on their way out. */
const LONG_FRAME = 256 * 1024;
const JOIN_AT = 32 * 1024;

/** Whole frames on their way to a client. */
export class FrameList {
  length = 0;
  private list: (string | Buffer)[] = [];
  /** How many short strings at the end of `list` are not joined yet. `+=` would build a tree for the garbage collector to walk. */
  private unjoined = 0;
  private unjoinedLength = 0;

  get parts(): readonly (string | Buffer)[] {
    this.join();
    return this.list;
  }

  add(frames: string): this {
    return this.addPart(frames.length > LONG_FRAME ? Buffer.from(frames) : frames);
  }

  addAll({ parts }: Pick<FrameList, "parts">): this {
    for (const part of parts) this.addPart(part);
    return this;
  }

  /** The frames after the one whose end `endOf` finds in a text of whole frames. All frames, if it finds none. */
  after(endOf: (frames: string) => number | undefined): FrameList {
    for (const [position, part] of this.parts.entries()) {
      const text = part.toString();
      const end = endOf(text);
      if (end !== undefined)
        return new FrameList().add(text.slice(end)).addAll({ parts: this.parts.slice(position + 1) });
    }
    return this;
  }

  private addPart(part: string | Buffer): this {
    if (part.length === 0) return this;
    if (typeof part !== "string" || this.unjoinedLength > JOIN_AT) this.join();
    // Most lists hold one frame, and a first `push` makes room for 17.
    if (this.length === 0) this.list = [part];
    else this.list.push(part);
    if (typeof part === "string") {
      this.unjoined++;
      this.unjoinedLength += part.length;
    }
    this.length += part.length;
    return this;
  }

  private join(): void {
    if (this.unjoined > 1) this.list.push(this.list.splice(-this.unjoined).join(""));
    this.unjoined = 0;
    this.unjoinedLength = 0;
  }
}
