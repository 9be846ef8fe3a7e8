/** A Databricks workspace's address, as people copy it from their browser. */

const DATABRICKS_HOSTS = /\.(databricks\.(com|us)|azuredatabricks\.net|databricks\.azure\.(cn|us))\.?$/;
const API_PATHS = /^\/(api|ai-gateway|driver-proxy-api)(\/|$)|\/serving-endpoints(\/|$)/;

/**
 * Drops the path of a web page, which is no API prefix. Keeps the workspace's id, since some hosts serve many
 * workspaces.
 */
export function workspaceAt(given: URL): { url: URL; workspaceId?: string } {
  const workspaceId = /^\d+$/.exec(given.searchParams.get("o") ?? "")?.[0];
  const { origin, hostname, pathname, hash } = given;
  const isPage = workspaceId || hash || DATABRICKS_HOSTS.test(hostname) || pathname.endsWith(".html");
  return { url: new URL(isPage && !API_PATHS.test(pathname) ? origin : origin + pathname), workspaceId };
}
