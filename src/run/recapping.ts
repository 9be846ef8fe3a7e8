/** Brings a leg's items in line with the response objects that list them. */
import { hasText, type Item } from "../responses/events.ts";
import { gistOf, matchRecap, type Streamed } from "../responses/recap.ts";
import type { Finished, Stitcher } from "../responses/stitcher.ts";
import { isContinuation } from "../supervisor/checkpoint.ts";
import type { Transcript } from "../supervisor/transcript.ts";

export class Recapping {
  /** Finished since the leg's last recap. */
  private streamed: Streamed[] = [];
  /** Finished before it. A later recap may list these again. */
  private readonly earlier = new Set<string>();

  constructor(
    private readonly stitcher: Stitcher,
    private readonly transcript: Transcript,
  ) {}

  noteFinished({ index, value }: Finished): void {
    this.streamed.push({ index, value, open: false });
  }

  /**
   * An item that the recap leaves out, or lists without its text, stays as it is. `finish` is given
   * those that the stream never finished, and returns their index.
   */
  apply(output: Item[], sparse: boolean, finish: (item: Item, openAt: number | undefined) => number): void {
    const { stitcher, transcript } = this;
    const recap = output.filter(({ value }) => !isContinuation(value));
    const streamed = recap.length > 0 ? [...this.streamed, ...stitcher.openItems()] : [];
    const matches = matchRecap(
      recap.map(({ value }) => value),
      streamed,
      sparse,
    );
    const versions = recap.flatMap((item, position) => {
      const match = matches[position];
      if (match ? hasText(match.value) && !hasText(item.value) : this.earlier.has(gistOf(item.value)))
        return [];
      if (match) transcript.renameCall(match.value, item.value);
      const index = match && !match.open ? match.index : finish(item, match?.index);
      return { index, shown: stitcher.reworded(index, item), text: item.text };
    });

    // The order is the recap's too: an upstream may refuse reasoning that does not precede its message.
    const places = versions.map(({ index }) => index).sort((a, b) => a - b);
    for (const [position, { shown, text }] of versions.entries()) {
      stitcher.items.revise(places[position] as number, shown);
      transcript.revise(places[position] as number, text);
    }
    for (const { value } of [...this.streamed, ...recap]) this.earlier.add(gistOf(value));
    this.streamed = [];
  }
}
