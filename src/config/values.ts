/** Readers for the kinds of value that a setting can have. Each throws what it expected instead. */
import { isIP } from "node:net";

export type Reader<T> = (text: string) => T;

const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const BYTES = { "": 1, b: 1, kb: 1e3, mb: 1e6, gb: 1e9, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30 };

function scaled(text: string, units: Record<string, number>): number {
  const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)\s*([a-z]*)$/.exec(text.toLowerCase()) ?? [];
  return Math.round(Number(amount) * (units[unit] ?? Number.NaN));
}

export const text: Reader<string> = (value) => value;

export const list: Reader<string[]> = (value) => {
  const entries = value.split(/[,\n]/).flatMap((entry) => entry.trim() || []);
  if (entries.length === 0) throw new Error("must list at least one entry");
  return entries;
};

/** Node's timers overflow a little past 24 days, hence the default ceiling. */
export function duration(least = "1ms", most = "24d"): Reader<number> {
  return (value) => {
    const ms = scaled(value, MILLISECONDS);
    if (Number.isNaN(ms)) throw new Error("must be a duration with a unit, such as 500ms, 15s, 10m or 24h");
    if (ms < scaled(least, MILLISECONDS) || ms > scaled(most, MILLISECONDS)) {
      throw new Error(`must be from ${least} to ${most}`);
    }
    return ms;
  };
}

/** The default ceiling keeps a text below the longest string that Node can hold. */
export function size(most = "500MiB"): Reader<number> {
  return (value) => {
    const bytes = scaled(value, BYTES);
    if (!(bytes >= 1 && bytes <= scaled(most, BYTES))) {
      throw new Error(`must be a size such as 4194304, 512KiB or 16MiB, at most ${most}`);
    }
    return bytes;
  };
}

export function integer(least: number, most = 1_000_000): Reader<number> {
  return (value) => {
    const number = /^\d+$/.test(value) ? Number(value) : Number.NaN;
    if (!(number >= least && number <= most)) {
      throw new Error(`must be a whole number from ${least} to ${most}`);
    }
    return number;
  };
}

export function oneOf<const T extends string>(...options: T[]): Reader<T> {
  return (value) => {
    const chosen = options.find((option) => option === value.toLowerCase());
    if (!chosen) throw new Error(`must be one of: ${options.join(", ")}`);
    return chosen;
  };
}

export function someOf<const T extends string>(...options: T[]): Reader<T[]> {
  return (value) => list(value).map(oneOf(...options));
}

/** The names are in lower case, so that any spelling finds them. */
export const pairs: Reader<Map<string, string>> = (value) => {
  const found = new Map<string, string>();
  for (const entry of list(value)) {
    const [name = "", other, ...more] = entry.split("=").map((part) => part.trim());
    if (!name || !other || more.length > 0)
      throw new Error("must be pairs such as model=other, comma-separated");
    if (found.has(name.toLowerCase())) throw new Error(`names ${name} twice`);
    found.set(name.toLowerCase(), other);
  }
  return found;
};

export function readFlag(value: string): boolean | undefined {
  if (/^(true|1|yes|on)$/i.test(value.trim())) return true;
  return /^(false|0|no|off)$/i.test(value.trim()) ? false : undefined;
}

export const flag: Reader<boolean> = (value) => {
  const read = readFlag(value);
  if (read === undefined) throw new Error("must be true or false");
  return read;
};

export function secrets(shortest: number): Reader<string[]> {
  return (value) => {
    const entries = list(value);
    if (entries.some((entry) => entry.length < shortest)) {
      throw new Error(`must have at least ${shortest} characters in each entry; try: openssl rand -hex 32`);
    }
    return entries;
  };
}

export const httpUrl: Reader<URL> = (value) => {
  const url = URL.parse(value.includes("://") ? value : `https://${value}`);
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new Error("must be an http or https URL, or a host name");
  }
  if (url.username || url.password) throw new Error("must not hold a user name or password");
  return url;
};

/** As curl reads one: without a scheme it is http. */
export const proxyUrl: Reader<string> = (value) => {
  const url = URL.parse(value.includes("://") ? value : `http://${value}`);
  if (
    !url?.hostname ||
    !/^(https?|socks5?):$/.test(url.protocol) ||
    /%(?![0-7][\da-f])/i.test(url.username + url.password)
  ) {
    throw new Error(
      "must be a proxy's URL, such as http://proxy:3128, with any password in ASCII and URL-encoded",
    );
  }
  return Object.assign(url, { pathname: "", search: "", hash: "" }).href;
};

export const hostName: Reader<string> = (value) => {
  const host = value.replace(/^\[(.*)\]$/, "$1");
  if (!isIP(host) && !/^[\w.-]+$/.test(host))
    throw new Error("must be an address or a host name, with no port");
  return host;
};

export const headerText: Reader<string> = (value) => {
  if (!/^[!-~]+$/.test(value)) throw new Error("must be one word of ASCII, without Bearer before it");
  return value;
};

export const words: Reader<string[]> = (value) => list(value.replace(/\s+/g, ","));

export const keyPrefix: Reader<string> = (value) => {
  if (!/^[\w.:-]+$/.test(value)) throw new Error("must be made of letters, digits and . : _ -");
  return value;
};

export const pathPrefix: Reader<string> = (value) => {
  if (!/^[\w./~-]+$/.test(value)) throw new Error("must be a path, such as /api");
  return value.replace(/^\/*/, "/").replace(/\/+$/, "");
};
