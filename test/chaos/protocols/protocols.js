/**
 * The protocols whose streams the gateway holds and mends. Each has an upstream of its own, which is named by
 * its key here. The client, the upstream's faults and the checks are shared, so a new protocol only needs a file
 * with these exports:
 *
 *     KIND, PLANS                 The upstream's kind, and the sorts of turn that a client may ask for.
 *     requestOf(turn, token)      The path, headers and body.
 *     startSimulator(fault)       Also stalls the plan "leaves" for good.
 *     BYTES, EVENTS               About the length of a whole stream.
 *     historyIn(body)             What a request adds to the client's first message.
 *     CALL_BEGUN, ACTION_BEGUN    Match a reply's text once the client's call, or the server's action, has begun.
 *     ENDED                       Matches a reply's text once its answer is whole.
 *     expectedItems(turn)         The whole answer, as a list of `{ of, text }`.
 *     itemsIn(events)             What a client has, as a list of `{ of, text, id, closed }`.
 *     judgeEvents(turn, outcome, legs)  Yields what is wrong with the form of a stream.
 *     checkNextTurn(turn, outcome)  Throws if the simulator would refuse the client's next turn.
 *
 * These are optional:
 *
 *     ABORTS                      The simulator can end a stream with the reason `abort`.
 *     FALLBACK                    The models that a run may turn `from`, and the model that it turns `to`.
 *     UNSIGNED_THOUGHT            Matches reasoning that has no signature, so that another attempt's may follow it.
 *
 * An item is `of` a "thought", a "text", the client's "call", or a server's "action" with its result.
 */
import { byAsking, byPrefix } from "./chat.js";
import * as claude from "./messages.js";
import * as stateless from "./stateless.js";

export const PROTOCOLS = { claude, stateless, prefix: byPrefix, asking: byAsking };
