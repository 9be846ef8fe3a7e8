/** Every kind of upstream, by the name that `UPSTREAM_KIND` gives it and that its runs store. */
import { databricks } from "./databricks/kind.ts";

export const KINDS = { databricks };

export type KindName = keyof typeof KINDS;
