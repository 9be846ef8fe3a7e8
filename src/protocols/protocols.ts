/** Every kind of upstream, by the name that `UPSTREAM_KIND` gives it and that its runs store. */
import { anthropic } from "./messages/protocol.ts";
import { openai } from "./responses/protocol.ts";
import { databricks } from "./supervisor/protocol.ts";

export const KINDS = { databricks, anthropic, openai };

export type KindName = keyof typeof KINDS;
