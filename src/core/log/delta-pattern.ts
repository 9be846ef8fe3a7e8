import { match } from "../json/template.ts";
import type { Delta } from "./format.ts";

/** One delta that has been read in full, by which those like it are read without being parsed. */
export class DeltaPattern {
  /** `template` is for the data of their frames, and `name` their name. */
  constructor(
    readonly first: Delta,
    readonly template: string,
    readonly name: string | undefined,
  ) {}

  /** Nothing if the frame is anything but the first delta with other values. */
  read(data: string, name: string | undefined): Delta | undefined {
    const values = name === this.name ? match(this.template, data) : undefined;
    return values && this.with(values);
  }

  with(values: string[]): Delta {
    const { item, part, form, apart } = this.first;
    // Padding that no client will see is not worth storing.
    return {
      type: "delta",
      item,
      part,
      form,
      apart,
      values: form === undefined ? values.slice(0, 1) : values,
    };
  }
}
