import type { Canceller } from "../../core/errors.ts";
import type { Credential, Header } from "../../core/log/format.ts";
import type { Conversation, QueuePosition } from "../../core/run/conversation.ts";
import type { Arrival } from "../../core/run/signals.ts";
import type { LiveRequest, Records } from "../../store/records.ts";
import type { Replay } from "../../store/replay.ts";
import type { Fence } from "../../store/store.ts";
import type { Api } from "../../upstream/routes.ts";
import type { Upstream } from "../../upstream/upstreams.ts";

/** All that it takes to drive one run. */
export interface Assignment extends QueuePosition {
  header: Header;
  request: LiveRequest;
  /** The newest first. The last is the credential that created the run. */
  credentials: Credential[];
  upstream: Upstream;
  api: Api;
  records: Records;
  /** Everything that earlier drivers have stored. */
  replay: Replay;
  fence: Fence;
  /** The run's conversation, as last read from the store. */
  conversation?: Conversation;
  cancelled: boolean | Canceller;
  arrival: Arrival;
  /** When the previous driver was last known to be alive. */
  driverlessSince?: number;
  /** Whether the request that created the run is about to become its reader. */
  awaited?: boolean;
}
