/** Words for the figures that count runs, in the panel and above the list of their runs. */
import type { Rescue } from "../../../core/log/format.ts";
import { clock } from "./words.ts";

export const RESCUE_WORDS: Record<Rescue, string> = {
  fallback: "A fallback model",
  seam: "A seam",
  continuation: "A continuation",
  new_attempt: "A new attempt",
  reattach: "A re-attach",
  pause: "A continued pause",
  checkpoint: "A checkpoint",
  takeover: "A takeover",
};

export function titleOf(figure: string, since: string | undefined): string {
  const [name, detail] = figure.split(":");
  const rescue = RESCUE_WORDS[detail as Rescue];
  const which = rescue ? ` by ${rescue.toLowerCase()}` : detail ? ` (${detail})` : "";
  return `Runs ${name === "failed" ? "that failed" : name}${which}${since ? ` since ${clock(Number(since))}` : ""}`;
}
