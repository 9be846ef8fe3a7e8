/** The same upstreams and edge as in `every-kind`, and clients whose turns end in parallel calls. */
import { playHolding } from "../../chaos/holding.js";
import { scheduler } from "../scheduler.js";

export { FAULTS, prepare, settle, startUpstreams } from "./every-kind.js";

export const playConversation = (world, number) =>
  playHolding(world, scheduler.random, number, { mayLeave: true });
