import { hasBlank, match } from "../../core/json/template.ts";
import { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Delta } from "../../core/log/format.ts";
import { frame } from "../../core/sse/frames.ts";
import type { Frame } from "./held-leg.ts";

/**
 * The pattern for this delta and those like it, for `relay-view.ts`. `template` is the upstream's data with
 * blanks in it, and `shown` the same as the client is to get it. Nothing if the frame has no such pattern.
 */
export function relayedDeltas(
  { data, name }: Frame,
  { template, shown }: { template: string; shown: string },
  place: Pick<Delta, "item" | "part" | "apart">,
  nextNumber?: () => number,
): DeltaPattern | undefined {
  const values = hasBlank(name ?? "") ? undefined : match(template, data);
  return (
    values &&
    new DeltaPattern(
      { type: "delta", ...place, form: frame(shown, name), values },
      template,
      name,
      nextNumber,
    )
  );
}
