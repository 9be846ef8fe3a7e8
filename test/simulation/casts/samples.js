/** The same upstreams and edge as in `every-kind`, and clients that send identical requests with no key. */
import { playSamples } from "../../chaos/samples.js";
import { scheduler } from "../scheduler.js";

export { FAULTS, prepare, settle, startUpstreams } from "./every-kind.js";

/** Each has several requests. */
export const CONVERSATIONS = 16;

export const playConversation = (world, number) => playSamples(world, scheduler.random, number);
