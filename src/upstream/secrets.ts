import { createHash, timingSafeEqual } from "node:crypto";

const digest = (text: string) => createHash("sha256").update(text).digest();

/** Takes the same time whichever secret matches, and however much of it. Digests hide the lengths. */
export function isOneOf(presented: string, secrets: string[]): boolean {
  const wanted = digest(presented);
  return secrets.filter((secret) => timingSafeEqual(digest(secret), wanted)).length > 0;
}

export function bearerOf(authorization: string | undefined): string | undefined {
  return /^bearer\s+(.+)$/i.exec(authorization ?? "")?.[1];
}
