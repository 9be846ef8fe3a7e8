/** What a probe can say about one assumption, and how it is shown. */

export interface Finding {
  assumption: string;
  verdict: "confirmed" | "contradicted" | "not seen";
  note: string;
  setting?: string;
}

export type Judged = Omit<Finding, "assumption">;

export const confirmed = (note = ""): Judged => ({ verdict: "confirmed", note });
export const contradicted = (note: string, setting?: string): Judged => ({
  verdict: "contradicted",
  note,
  setting,
});
export const notSeen = (note: string): Judged => ({ verdict: "not seen", note });

export function printFindings(findings: Finding[]): void {
  console.log();
  for (const { verdict, assumption, note } of findings) {
    console.log(`${verdict.padEnd(14)}${assumption}${note && `\n${" ".repeat(14)}${note}`}`);
  }
}

export function printSettings(settings: string[]): void {
  console.log(
    settings.length > 0
      ? `\nSettings to use:\n  ${settings.join("\n  ")}`
      : "\nNothing seen calls for a setting.",
  );
}
