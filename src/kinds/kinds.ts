/** Every kind of upstream, by the name that `UPSTREAM_KIND` gives it and that its runs store. */
import { anthropic } from "./anthropic/kind.ts";
import { databricks } from "./databricks/kind.ts";

export const KINDS = { databricks, anthropic };

export type KindName = keyof typeof KINDS;
