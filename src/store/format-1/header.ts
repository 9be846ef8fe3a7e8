import type { Header, RunSpec } from "../../core/log/format.ts";
import type { Options } from "../../protocols/supervisor/options.ts";

type Spec = Omit<RunSpec, "kind" | "view" | "options"> & {
  dialect: string;
  streams: boolean;
  field: Options["field"];
};

/** Format 1 knew one kind of upstream. */
export function headerOfFormat1(text: string): Header {
  const header = JSON.parse(text) as Omit<Header, "spec"> & { spec: Spec };
  const { dialect, streams, field, ...spec } = header.spec;
  const options: Options = { field, relaysAll: streams && dialect === "upstream" };
  return { ...header, spec: { ...spec, kind: "databricks", view: dialect, options } };
}
