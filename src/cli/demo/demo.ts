import { parseArgs } from "node:util";
import { checkpointDemo } from "./checkpoints.ts";
import { failoverDemo } from "./failover.ts";

export async function demo(args: string[]): Promise<void> {
  const { values } = parseArgs({ args, options: { failover: { type: "boolean" } } });
  // All of it is on loopback, where a company's proxy cannot reach.
  process.env.no_proxy = "*";
  await (values.failover ? failoverDemo() : checkpointDemo());
}
