import type { Canceller } from "../../core/errors.ts";
import type { Credential, Header, StoredRequest } from "../../core/log/format.ts";
import type { Conversation, QueuePosition } from "../../core/run/conversation.ts";
import type { Arrival } from "../../core/run/signals.ts";
import type { Records } from "../../store/records.ts";
import type { Replay } from "../../store/replay.ts";
import type { Fence } from "../../store/store.ts";
import type { Api } from "../../upstream/routes.ts";
import type { Upstream } from "../../upstream/upstreams.ts";

/** All that it takes to drive one run. */
export interface Assignment extends QueuePosition {
  header: Header;
  request: StoredRequest;
  /** The newest first, and the one that made the run last. */
  credentials: Credential[];
  upstream: Upstream;
  api: Api;
  records: Records;
  /** All that earlier drivers stored. */
  replay: Replay;
  fence: Fence;
  /** As it was last seen. */
  conversation?: Conversation;
  cancelled: boolean | Canceller;
  arrival: Arrival;
  /** When its last driver was last known to have it. */
  driverlessSince?: number;
  /** Whether the request that made it is about to become its reader. */
  awaited?: boolean;
}
