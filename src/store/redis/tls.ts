import { isIP } from "node:net";
import { type ConnectionOptions, checkServerIdentity } from "node:tls";

/**
 * How to speak TLS to one node. A Cluster or a Sentinel often announces addresses, while certificates
 * name the host that clients are given. So a node at an address may also prove a `configured` host.
 */
export function tlsFor(host: string, configured: string[], ca: string | undefined): ConnectionOptions {
  const identities = isIP(host) ? [...configured, host] : [host];
  return {
    ca,
    // Node sends no name unless it is told to. RFC 6066, section 3, allows no address and no final dot.
    servername: identities.find((identity) => !isIP(identity))?.replace(/\.$/, ""),
    checkServerIdentity(_, certificate) {
      const mismatches = identities.map((identity) => checkServerIdentity(identity, certificate));
      return mismatches.includes(undefined) ? undefined : mismatches[0];
    },
  };
}
