/** A frame past this length is held as bytes. They lie outside the heap, and are not copied again on their way out. */
const LONG_FRAME = 256 * 1024;

/** Whole frames on their way to a client. */
export class FrameList {
  readonly parts: (string | Buffer)[] = [];
  length = 0;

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
    const last = this.parts.length - 1;
    const before = this.parts[last];
    if (typeof part === "string" && typeof before === "string" && before.length < LONG_FRAME) {
      this.parts[last] = before + part;
    } else if (part.length > 0) this.parts.push(part);
    this.length += part.length;
    return this;
  }
}
