import { checkpointDemo } from "./checkpoints.ts";

export async function demo(_args: string[]): Promise<void> {
  // All of it is on loopback, where a company's proxy cannot reach.
  process.env.no_proxy = "*";
  await checkpointDemo();
}
