import type { Connections, UpstreamRequest } from "../connections.ts";

/** For the workspace's own APIs, which lie beside `/serving-endpoints` even if the prefix goes into it. */
export function askWorkspace(workspace: Connections, request: UpstreamRequest, signal: AbortSignal) {
  const root = workspace.prefix.replace(/\/serving-endpoints(\/.*)?$/, "");
  return workspace.request(request, signal, root);
}
