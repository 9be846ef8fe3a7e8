/** Which upstream a request's target is for. */
import { GatewayError } from "../../core/errors.ts";

interface Named {
  /** The first segment of its paths. The default upstream has none. */
  name?: string;
}

export interface Route<T> {
  upstream?: T;
  /** As the upstream is to see it, with dot segments resolved so that it cannot climb out of a prefix. */
  path: string;
  /** Exactly as sent, `?` included. */
  query: string;
  probe?: string;
}

export function routeOf<T extends Named>(target: string, upstreams: T[], base: string | undefined): Route<T> {
  const whole = URL.parse(target.startsWith("/") ? `http://gateway${target}` : target)?.pathname ?? "/";
  const path = base !== undefined && whole.startsWith(`${base}/`) ? whole.slice(base.length) : whole;
  const [, segment = "", rest = ""] = /^\/([^/]*)(.*)$/s.exec(path) ?? [];
  const named = upstreams.find(({ name }) => name === segment.toLowerCase());
  return {
    upstream: named ?? upstreams.find(({ name }) => name === undefined),
    path: named ? rest || "/" : path,
    query: /\?[^#]*/.exec(target)?.[0] ?? "",
    probe: /^\/(healthz|readyz)\/?$/.exec(whole)?.[1],
  };
}

export function unknownUpstream(upstreams: Named[]): GatewayError {
  const message = `The path names no upstream. Begin it with one of: ${upstreams.map(({ name }) => `/${name}/`).join(", ")}.`;
  return new GatewayError({ code: "upstream_not_found", message });
}
