/**
 * A run's id is `resp_tl`, its conversation's tag, and 128 random bits. Carrying the tag lets any
 * replica find the conversation, and Redis Cluster its slot, from the id alone.
 */

const PREFIX = "resp_tl";
export const TAG_LENGTH = 24;
export const RANDOM_LENGTH = 32;

const RUN_ID = new RegExp(`^${PREFIX}[0-9a-f]{${TAG_LENGTH + RANDOM_LENGTH}}$`);

export function runId(tag: string, randomHex: string): string {
  return PREFIX + tag + randomHex;
}

export function isRunId(id: unknown): id is string {
  return typeof id === "string" && RUN_ID.test(id);
}

export function hexOf(id: string): string {
  return id.slice(PREFIX.length);
}

/** The end of a run's id, which the operator page shows in the run's row. */
export function shortIdOf(id: string): string {
  return id.slice(-8);
}

export function tagOf(id: string): string {
  return id.slice(PREFIX.length, PREFIX.length + TAG_LENGTH);
}
