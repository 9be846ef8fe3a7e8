import { BLANKS, Template } from "../../json/template.ts";
import { member, memberSpans, patch, Raw, type Span } from "../../json/text.ts";
import type { Delta, Json } from "../../log/format.ts";

/** One appending delta that has been read in full, by which those like it are read without being parsed. */
export class Deltas {
  private readonly template: Template;
  private readonly form?: string;

  /** `field` is the member of its `delta` that holds the text. `shown`: a client will see its events. */
  constructor(
    data: string,
    field: string,
    private readonly item: number,
    shown: boolean,
  ) {
    const delta = member(data, "delta") as Json;
    const outer = memberSpans(data).get("delta") as Span;
    const { start, end } = memberSpans(delta).get(field) as Span;
    this.template = new Template(unpadded(data), [{ start: outer.start + start, end: outer.start + end }]);
    const blank = new Raw(patch(delta, { [field]: new Raw(`"${BLANKS[0]}"`) }));
    if (shown) this.form = `${patch(data, { index: item, delta: blank }).slice(0, -1)}${BLANKS[1]}}`;
  }

  /** Nothing if the frame is anything but the first delta with another text. */
  read(data: string): Delta | undefined {
    const bare = unpadded(data);
    const values = data.trimEnd().endsWith("}") ? this.template.match(bare) : undefined;
    const { item, form } = this;
    // The padding hides each text's length from whoever watches the wire, so the client's frames keep it.
    if (form) values?.push(" ".repeat(data.length - bare.length - 1));
    return values && { type: "delta", item, part: 0, form, values };
  }
}

/** Without its closing brace, and the white space around that. */
function unpadded(data: string): string {
  return data.trimEnd().slice(0, -1).trimEnd();
}
