/** Every kind of upstream, by the name that `UPSTREAM_KIND` gives it. A kind says only what is particular to a server. */
import type { ServerTraits } from "../core/run/admission.ts";

interface Kind extends ServerTraits {
  /** The vendor's own hosts, which need no setting to name their kind. */
  hosts?: RegExp;
  /** Those of `hosts` to which an earlier release gave the default kind. That release stored their runs under it. */
  laterHosts?: RegExp;
}

export type KindName = "databricks" | "anthropic" | "openai" | "vllm";

export const DEFAULT_KIND = "databricks";

export const KINDS: Record<KindName, Kind> = {
  databricks: { hasServingEndpoints: true },
  anthropic: { hosts: /^api\.anthropic\.com$/ },
  openai: {
    hosts: /(^|\.)api\.openai\.com$|\.(openai|services\.ai|cognitiveservices)\.azure\.(com|us|cn)$/,
    laterHosts: /\.api\.openai\.com$|\.azure\.(us|cn)$/,
  },
  // SGLang and llama.cpp are of this kind too.
  vllm: { continuesPrefix: true, lacksBackgroundMode: true },
};
