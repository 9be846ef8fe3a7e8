/** Which protocol a request speaks at one upstream. The path decides, so one upstream can serve them all. */
import { type Config, configFor, type ProtocolConfig } from "../config/config.ts";
import type { UpstreamSetting } from "../config/upstreams.ts";
import type { UpstreamReply } from "../core/run/legs.ts";
import type { Protocol } from "../core/run/protocol.ts";
import { PROTOCOL_NAMES, PROTOCOLS, protocolOf } from "../protocols/protocols.ts";

/** A protocol, with the settings that hold for it at one upstream. */
export interface Api {
  protocol: Protocol<ProtocolConfig>;
  config: ProtocolConfig;
  /** Whether `THROUGHLINE_PROTOCOLS` lets its requests become runs. */
  isEnabled: boolean;
}

export class Routes {
  /** The protocol that goes with the upstream's kind, such as Messages for `anthropic`. */
  private readonly own: Api;
  private readonly all: Api[];
  private readonly routed: Api[];

  constructor(config: Config, setting: UpstreamSetting) {
    this.all = PROTOCOL_NAMES.map((name) => ({
      protocol: PROTOCOLS[name],
      config: configFor(config, setting, PROTOCOLS[name].sizes),
      isEnabled: config.protocols.includes(name),
    }));
    this.own = this.all.find(({ protocol }) => protocol.ownKind === setting.kind) as Api;
    // A model's request may be passed through unread, which the allow-list of service credentials forbids.
    this.routed = config.upstreamAuth === "service" ? [this.own] : this.all;
  }

  /** A path on no protocol's route gets the kind's own protocol, which gives the gateway's errors their shape. */
  at(path: string): Api {
    const isAt = ({ protocol, config }: Api) =>
      protocol.isRoute(path, config) || protocol.responseIdIn?.(path, config) !== undefined;
    return this.routed.find(isAt) ?? this.own;
  }

  ofRun(spec: { view: string }): Api {
    const wanted = protocolOf(spec);
    return this.all.find(({ protocol }) => protocol === wanted) as Api;
  }

  makesRuns(path: string): boolean {
    const { protocol, config } = this.at(path);
    return protocol.isRoute(path, config);
  }

  /** How a server refuses a credential depends on its kind, whichever protocol the request spoke. */
  refusesCredential(reply: UpstreamReply): boolean {
    return this.own.protocol.refusesCredential?.(reply) ?? reply.status === 401;
  }
}
