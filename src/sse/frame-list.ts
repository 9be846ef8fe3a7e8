/** A frame past this length is held as bytes. They lie outside the heap, and are not copied again on their way out. */
const LONG_FRAME = 256 * 1024;
const JOIN_AT = 32 * 1024;

/** Whole frames on their way to a client. */
export class FrameList {
  length = 0;
  private readonly joined: (string | Buffer)[] = [];
  // Joined once, since a string built by `+=` is a tree of small objects for the collector to walk.
  private loose: string[] = [];
  private looseLength = 0;

  get parts(): readonly (string | Buffer)[] {
    this.join();
    return this.joined;
  }

  add(frames: string): this {
    return this.addPart(frames.length > LONG_FRAME ? Buffer.from(frames) : frames);
  }

  addAll({ parts }: Pick<FrameList, "parts">): this {
    for (const part of parts) this.addPart(part);
    return this;
  }

  /** Those after the frame that `endOf` finds, given a text of whole frames. All, if it finds none. */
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
    if (typeof part !== "string" || this.looseLength > JOIN_AT) this.join();
    if (typeof part !== "string") this.joined.push(part);
    else if (part !== "") {
      this.loose.push(part);
      this.looseLength += part.length;
    }
    this.length += part.length;
    return this;
  }

  private join(): void {
    if (this.looseLength === 0) return;
    this.joined.push(this.loose.join(""));
    this.loose = [];
    this.looseLength = 0;
  }
}
