import { parseArgs } from "node:util";
import { checkpointDemo } from "./checkpoints.ts";
import { claudeDemo } from "./claude.ts";
import { failoverDemo } from "./failover.ts";
import { openaiDemo } from "./openai.ts";
import { steeringDemo } from "./steering.ts";

export async function demo(args: string[]): Promise<void> {
  const flag = { type: "boolean" } as const;
  const { values } = parseArgs({
    args,
    options: { failover: flag, steer: flag, claude: flag, openai: flag },
  });
  // The demos use only loopback addresses, which a company's proxy cannot reach.
  process.env.no_proxy = "*";
  if (values.failover) await failoverDemo();
  if (values.steer) await steeringDemo();
  if (values.claude) await claudeDemo();
  if (values.openai) await openaiDemo();
  if (Object.keys(values).length === 0) await checkpointDemo();
}
