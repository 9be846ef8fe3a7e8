/** Loaded into each replica, so that the simulator's log can tell which one a leg came from. */
import { subscribe } from "node:diagnostics_channel";

subscribe("undici:request:create", ({ request }) => request.addHeader("x-replica", process.env.REPLICA_NAME));
