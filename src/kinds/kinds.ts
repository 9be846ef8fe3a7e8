/** Every kind of upstream, by the name that `UPSTREAM_KIND` gives it and that its runs store. */
import { anthropic } from "./anthropic/kind.ts";
import { databricks } from "./databricks/kind.ts";
import { openai } from "./openai/kind.ts";

export const KINDS = { databricks, anthropic, openai };

export type KindName = keyof typeof KINDS;
