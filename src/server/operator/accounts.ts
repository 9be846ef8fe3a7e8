/** The fleet's figures for the last hour and the last day. */
import { RESCUES } from "../../core/log/account.ts";
import { REMEDIES, UNPROTECTED_REASONS } from "../../core/run/unprotected.ts";
import type { FleetTally, WindowCounts } from "../../runtime/cluster/fleet-tally.ts";
import type { AccountsReply, Period } from "./replies.ts";

export async function readAccounts(tally: FleetTally, retention: number): Promise<AccountsReply> {
  await tally.flush();
  const now = Date.now();
  const [hour, day] = await Promise.all([tally.read("hour", now), tally.read("day", now)]);
  const periods = { hour: periodOf(hour), day: periodOf(day) };
  const seen = UNPROTECTED_REASONS.filter((reason) => reason in periods.day.reasons);
  return {
    now,
    onlyHere: hour.onlyHere || day.onlyHere,
    keptSince: now - retention,
    ...periods,
    remedies: Object.fromEntries(seen.map((reason) => [reason, REMEDIES[reason]])),
  };
}

function periodOf({ since, counts }: WindowCounts): Period {
  const count = (name: string) => counts[name] ?? 0;
  const reasons = UNPROTECTED_REASONS.map((reason) => {
    const runs = count(`unprotected:${reason}`);
    return [reason, { requests: runs + count(`passed:${reason}`), runs }] as const;
  }).filter(([, { requests }]) => requests > 0);
  const rescues = RESCUES.map((how) => [how, count(`rescued:${how}`)] as const).filter(
    ([, runs]) => runs > 0,
  );
  return {
    since,
    protected: count("protected"),
    rescued: count("rescued"),
    failed: count("failed"),
    refused: count("refused"),
    unprotected: reasons.reduce((sum, [, { requests }]) => sum + requests, 0),
    rescues: Object.fromEntries(rescues),
    reasons: Object.fromEntries(reasons),
    tokens: { total: count("tokens"), extra: count("extra_tokens") },
    unreported: { total: count("unreported"), extra: count("unreported_extra") },
  };
}
