import { BLANKS, PADDING } from "../../core/json/template.ts";
import { member, patch, Raw, splice } from "../../core/json/text.ts";
import { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Json } from "../../core/log/format.ts";

/**
 * The pattern that recognises further deltas like this appending one. `field` is the member of its `delta`
 * that holds the text. `shown` is true if a client will see the events.
 */
export function deltaPatternOf(
  data: string,
  name: string | undefined,
  { item, field, shown }: { item: number; field: string; shown: boolean },
): DeltaPattern {
  const delta = member(data, "delta") as Json;
  const text = (member(delta, field) as Json).slice(1, -1);
  const blank = `"${BLANKS[0]}"`;
  const template = `${unpadded(splice(data, { delta: splice(delta, { [field]: blank }) }))}${PADDING}}`;
  if (!shown) return new DeltaPattern({ type: "delta", item, part: 0, values: [text] }, template, name);

  const placed = patch(data, { index: item, delta: new Raw(patch(delta, { [field]: new Raw(blank) })) });
  // The padding hides each text's length from whoever watches the wire, so the client's frames keep it.
  const form = `${placed.slice(0, -1)}${BLANKS[1]}}`;
  const padding = " ".repeat(data.length - unpadded(data).length - 1);
  return new DeltaPattern({ type: "delta", item, part: 0, form, values: [text, padding] }, template, name);
}

/** The event without its closing brace and the white space around that brace. */
function unpadded(data: string): string {
  return data.trimEnd().slice(0, -1).trimEnd();
}
