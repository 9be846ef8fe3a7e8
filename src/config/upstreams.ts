/** The settings that name upstreams: the default one, and any number under `THROUGHLINE_UPSTREAM_<NAME>_`. */
import { DEFAULT_KIND, KINDS, type KindName } from "./kinds.ts";
import { httpUrl, oneOf } from "./values.ts";

export interface UpstreamSetting<Kind = KindName> {
  /** In lower case. The default upstream has none. */
  name?: string;
  url: URL;
  /** Of a Databricks workspace, if its address had one. */
  workspaceId?: string;
  kind: Kind;
}

/** The kind of a pool of gateways. A gateway in front of a pool is an edge, and makes no runs itself. */
export const POOL = "throughline";
export type AnyKind = KindName | typeof POOL;

const KIND_NAMES = Object.keys(KINDS) as KindName[];

export const kindName = oneOf<AnyKind>(...KIND_NAMES, POOL);

const NAMED = /^THROUGHLINE_UPSTREAM_(.+)_(URL|KIND)$/;

/** The first segments of the gateway's own paths, and of those that clients send a default upstream. */
const TAKEN = ["v1", "api", "healthz", "readyz", "responses", "invocations"];

const DATABRICKS_HOSTS = /\.(databricks\.(com|us)|azuredatabricks\.net|databricks\.azure\.(cn|us))\.?$/;
const API_PATHS = /^\/(api|ai-gateway|driver-proxy-api)(\/|$)|\/serving-endpoints(\/|$)/;

/** An SDK's base URL ends so, and people often give the same ending to the upstream's URL. */
const BASE_URL_END = /\/(v\d\w*|serving-endpoints)$/;

/** The upstream's path for a client's path. If the prefix ends as the path begins, as with `/v1`, that part comes once. */
export function underPrefix(prefix: string, path: string): string {
  if (!BASE_URL_END.test(prefix)) return prefix + path;
  for (let at = 0; at >= 0; at = prefix.indexOf("/", at + 1)) {
    if (path.startsWith(`${prefix.slice(at)}/`)) return prefix.slice(0, at) + path;
  }
  return prefix + path;
}

export function isUpstreamVariable(variable: string): boolean {
  return NAMED.test(variable);
}

export function hostOf(url: URL): string {
  return url.hostname.replace(/\.$/, "");
}

/** The same upstream under the kind that an earlier release gave its host, if that was another. */
export function formerSettingOf(setting: UpstreamSetting): UpstreamSetting | undefined {
  const wasDefault = KINDS[setting.kind].laterHosts?.test(hostOf(setting.url));
  return wasDefault ? { ...setting, kind: DEFAULT_KIND } : undefined;
}

export function upstreamAt(url: URL, chosen: AnyKind | undefined, name?: string): UpstreamSetting<AnyKind> {
  const host = hostOf(url);
  const kind = chosen ?? KIND_NAMES.find((one) => KINDS[one].hosts?.test(host)) ?? DEFAULT_KIND;
  const address = kind === "databricks" ? workspaceAt(url) : { url: new URL(url.origin + url.pathname) };
  return { name, kind, ...address };
}

/** People paste a web page's address, so its path is dropped. The id is kept, as workspaces can share a host. */
function workspaceAt(given: URL): { url: URL; workspaceId?: string } {
  const workspaceId = /^\d+$/.exec(given.searchParams.get("o") ?? "")?.[0];
  const { origin, hostname, pathname, hash } = given;
  const isPage = workspaceId || hash || DATABRICKS_HOSTS.test(hostname) || pathname.endsWith(".html");
  return { url: new URL(isPage && !API_PATHS.test(pathname) ? origin : origin + pathname), workspaceId };
}

/**
 * Two settings with the same identity are the same upstream. The identity is stored with runs, so its form
 * must not change. It includes a workspace's id only if another upstream in `all` has the same URL and
 * another id.
 */
export function identityOf(setting: UpstreamSetting, all: UpstreamSetting[]): string {
  const plain = ({ kind, url }: UpstreamSetting) =>
    `${kind} ${url.origin.replace(/\.(?=(:\d+)?$)/, "")}${url.pathname.replace(/\/+$/, "")}`;
  const { workspaceId } = setting;
  const isShared = all.some(
    (other) => plain(other) === plain(setting) && other.workspaceId && other.workspaceId !== workspaceId,
  );
  return plain(setting) + (workspaceId && isShared ? `?o=${workspaceId}` : "");
}

/** `read` gives a variable's value, and notes its own faults. */
export function namedUpstreams(
  variables: string[],
  read: <T>(variable: string, reader: (text: string) => T) => T | undefined,
  faults: string[],
): UpstreamSetting<AnyKind>[] {
  const spellings = [...new Set(variables.flatMap((variable) => NAMED.exec(variable)?.[1] ?? []))];
  return spellings.flatMap((spelling, position) => {
    const name = spelling.toLowerCase();
    const url = `THROUGHLINE_UPSTREAM_${spelling}_URL`;
    const kind = `THROUGHLINE_UPSTREAM_${spelling}_KIND`;
    const [address, chosen] = [read(url, httpUrl), read(kind, kindName)];
    const variable = variables.includes(url) ? url : kind;
    if (variable === kind) faults.push(`${kind} needs ${url}`);
    if (!/^[a-z0-9][\w]*$/.test(name)) faults.push(`${variable} must have a name of letters, digits and _`);
    if (TAKEN.includes(name))
      faults.push(`${variable} needs another name, since /${name}/ begins other paths`);
    if (spellings.slice(0, position).some((other) => other.toLowerCase() === name)) {
      faults.push(`${variable} names an upstream that is set twice, in different letter case`);
    }
    return address ? upstreamAt(address, chosen, name) : [];
  });
}
