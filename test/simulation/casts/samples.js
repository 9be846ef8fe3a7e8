/** The same upstreams and edge as in `every-kind`, and clients that retry: most send identical requests with no key. */
import { playKeyed } from "../../chaos/keyed.js";
import { playSamples } from "../../chaos/samples.js";
import { scheduler } from "../scheduler.js";

export { FAULTS, prepare, settle, startUpstreams } from "./every-kind.js";

/** Sixteen of them have several requests each. */
export const CONVERSATIONS = 24;

export const playConversation = (world, number) =>
  (number % 3 === 2 ? playKeyed : playSamples)(world, scheduler.random, number);
