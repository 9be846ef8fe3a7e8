/** Readers for the Redis settings. Their messages never quote the value, which may hold a password. */
import { X509Certificate } from "node:crypto";
import type { Reader } from "./values.ts";

const FORM = "redis://[user:password@]host[:port][/db] or rediss://…";

/** A comma separates URLs only where another scheme follows, since a password may contain a comma. */
export const redisUrls: Reader<URL[]> = (value) => {
  const urls = value.split(/\s*,\s*(?=rediss?:\/\/)/i).map(redisUrl);
  const [first, ...others] = urls.map(databaseOf);
  if (others.some((database) => database !== 0 && database !== first)) {
    throw new Error("must give its database in the first URL, and no other in the rest");
  }
  return urls;
};

export function databaseOf(url: URL): number {
  return Number.parseInt(url.pathname.slice(1), 10) || 0;
}

function redisUrl(entry: string): URL {
  // Other Redis clients honour these options. Ignoring one would connect in a way that the operator did not mean.
  if (/[?&](db|username|password|ssl|tls)=/i.test(entry)) {
    throw new Error(`takes no options after a "?"; it must be ${FORM}`);
  }
  // Passwords are pasted as they are, so all up to the last `@` is kept from the URL parser.
  const [, scheme, user = "", password = "", place] =
    /^(rediss?):\/\/(?:([^:/]*)(?::(.*))?@)?([^@]*)$/i.exec(entry) ?? [];
  const url = scheme ? URL.parse(`${scheme}://${place}`) : null;
  const reachable = url && /^([\w.-]+|\[.+\])$/.test(url.hostname) && url.port !== "0";
  if (!reachable || !/^(\/\d*)?\/?$/.test(url.pathname) || url.hash) throw new Error(`must be ${FORM}`);
  url.username = encoded(user);
  url.password = encoded(password);
  return url;
}

/** Text that is no valid percent-encoding can only have been meant as it stands. */
function encoded(text: string): string {
  try {
    return encodeURIComponent(decodeURIComponent(text));
  } catch {
    return encodeURIComponent(text);
  }
}

/** Checks and reformats each certificate: Node silently skips a bad one, and variables lose line breaks. */
export const certificates: Reader<string> = (value) => {
  const blocks = [...value.matchAll(/-----BEGIN (?:TRUSTED )?CERTIFICATE-----([^-]*)/g)];
  if (blocks.length === 0) {
    throw new Error(
      "must hold PEM certificates, each from -----BEGIN CERTIFICATE-----; a path belongs in REDIS_CA_FILE",
    );
  }
  const pems = blocks.map(([, body = ""], index) => {
    try {
      return new X509Certificate(Buffer.from(body.replace(/\\[rn]/g, ""), "base64")).toString();
    } catch {
      throw new Error(`has a PEM certificate that is damaged or cut short: number ${index + 1}`);
    }
  });
  return pems.join("");
};
