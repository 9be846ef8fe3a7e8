/** What a probe can say about one assumption, and how it is shown. */

export interface Finding {
  assumption: string;
  verdict: "confirmed" | "contradicted" | "not seen";
  note: string;
  setting?: string;
}

export type Verdict = Omit<Finding, "assumption">;

export const confirmed = (note = ""): Verdict => ({ verdict: "confirmed", note });
export const contradicted = (note: string, setting?: string): Verdict => ({
  verdict: "contradicted",
  note,
  setting,
});
export const notSeen = (note: string): Verdict => ({ verdict: "not seen", note });

/** Each assumption, with the function that judges it. */
export type Questions<Evidence> = Record<string, (evidence: Evidence) => Verdict | Promise<Verdict>>;

/** Asks one question at a time, since a question may send a request. */
export async function findingsOf<Evidence>(questions: Questions<Evidence>, evidence: Evidence) {
  const findings: Finding[] = [];
  for (const [assumption, judge] of Object.entries(questions))
    findings.push({ assumption, ...(await judge(evidence)) });
  return findings;
}

/** Says that the probe's own task failed, and makes the command fail. */
export function printFailure(what: string, why: string): void {
  console.log(`\n${what} failed: ${why}`);
  process.exitCode = 1;
}

export function printFindings(findings: Finding[]): void {
  console.log();
  for (const { verdict, assumption, note } of findings) {
    console.log(`${verdict.padEnd(14)}${assumption}${note && `\n${" ".repeat(14)}${note}`}`);
  }
}

export function printSettings(findings: Finding[], others: string[] = []): void {
  const settings = [...new Set(findings.flatMap(({ setting }) => setting ?? [])), ...others];
  if (settings.length > 0) console.log(`\nSettings to use:\n  ${settings.join("\n  ")}`);
  else console.log("\nNothing seen calls for a setting.");
}
