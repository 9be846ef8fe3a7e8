import { blanksIn, match } from "../json/template.ts";
import type { Delta } from "./format.ts";

/** Made from one parsed delta, to read the similar deltas after it without parsing them. */
export class DeltaPattern {
  private readonly blanks: number[];

  /**
   * `template` matches the data of those deltas' frames, and `name` is their event name. `nextNumber` is for a
   * client that must get the upstream's own sequence numbers. It gives the number that the view will write next,
   * and a frame with any other does not match.
   */
  constructor(
    readonly first: Delta,
    readonly template: string,
    readonly name: string | undefined,
    readonly nextNumber?: () => number,
  ) {
    this.blanks = blanksIn(template);
  }

  /** Undefined unless the frame differs from the first delta's only in its values. */
  read(data: string, name: string | undefined): Delta | undefined {
    const values =
      name === this.name ? match(this.template, data, this.nextNumber?.(), this.blanks) : undefined;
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
