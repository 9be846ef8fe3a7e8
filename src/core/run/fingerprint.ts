/**
 * Whether two requests with the same credentials and body came from the same person. People who share
 * a token may differ in any header, so all count but those that change with each attempt.
 */
import type { Fingerprint, HeaderMap } from "../log/format.ts";

const COOKIE = "cookie:";

const PER_ATTEMPT = [
  /^x-(stainless-retry-count|retry-count|envoy-attempt-count)$/,
  /^(traceparent|tracestate|b3|x-b3-\w+|uber-trace-id|sentry-trace|x-amzn-trace-id|x-cloud-trace-context)$/,
  /^x-datadog-(trace-id|parent-id|sampling-priority|tags)$/,
  /^((x-|x-client-|x-ms-client-)?request-id|x-correlation-id|cf-ray|x-azure-ref)$/,
  /^(forwarded|via|x-forwarded-(for|port)|x-real-ip|x-envoy-external-address)$/,
  /^(date|x-request-start|x-queue-start|x-envoy-expected-rq-timeout-ms)$/,
];

export function fingerprintOf(
  { cookie = "", ...headers }: HeaderMap,
  hash: (text: string) => string,
): Fingerprint {
  const values = new Map(Object.entries(headers).map(([name, value]) => [name, String(value)]));
  for (const pair of String(cookie).split(";")) {
    // Names are logged. So the value of a nameless cookie, which may end in `=` padding, must not be taken
    // for a name.
    const name = COOKIE + (/^([^=]*)=[^=]/.exec(pair.trim())?.[1] ?? "").trim();
    if (pair.trim()) values.set(name, `${values.get(name) ?? ""}${pair.trim()};`);
  }
  return [...values]
    .filter(([name]) => !PER_ATTEMPT.some((pattern) => pattern.test(name)))
    .map(([name, value]) => [name, hash(value)]);
}

/** The names under which the two differ. `ignored` names further headers and cookies, in any letter case. */
export function differences(one: Fingerprint, other: Fingerprint, ignored: string[] = []): string[] {
  const [left, right] = [new Map(one), new Map(other)];
  const skipped = ignored.map((name) => name.toLowerCase());
  const isSkipped = (name: string) =>
    skipped.some((entry) => name === entry || name === COOKIE + entry || name.startsWith(`${entry}:`));
  return [...new Set([...left.keys(), ...right.keys()])].filter(
    (name) => left.get(name) !== right.get(name) && !isSkipped(name.toLowerCase()),
  );
}
