/** What one trial says about each feature of a Responses upstream that the gateway uses. */
import { asArray, asObject, asString } from "../../../core/json/value.ts";
import { hasText, isFinal } from "../../../protocols/responses-format/events.ts";
import { judgeFailure } from "../openai.ts";
import { confirmed, contradicted, notSeen, type Questions } from "../verdicts.ts";
import { numberOf, type Trial } from "./trial.ts";

const NO_ID = notSeen("It needs a stream that names its response.");
const TOO_SHORT = notSeen("The response had already ended. Try a longer --prompt.");

export const QUESTIONS: Questions<Trial> = {
  "A create with `background` and `stream` is accepted"({ create, poll }) {
    if (create.events.length === 0) return judgeFailure(create, [400, 422]);
    const ignored = !poll || create.events.some(({ response }) => asObject(response)?.background === false);
    return ignored ? contradicted("It streamed, but not as a background response with an id.") : confirmed();
  },

  "Events are numbered"({ create: { events } }) {
    if (events.length === 0) return notSeen("It needs a stream.");
    const numbers = events.flatMap((event) => numberOf(event) ?? []);
    if (numbers.length < events.length) {
      return contradicted(
        `${events.length - numbers.length} of ${events.length} had no \`sequence_number\`.`,
      );
    }
    if (numbers.some((number, at) => number < (numbers[at - 1] ?? 0))) return contradicted("A number fell.");
    return confirmed(new Set(numbers).size < numbers.length ? "Some came twice, which does no harm." : "");
  },

  "A response can be streamed again from a cursor"({ again }) {
    if (!again) return notSeen("It needs numbered events and the response's id.");
    if (again.failure) return judgeFailure(again);
    return confirmed("This response was young. An older one may be refused, and is then polled.");
  },

  "The cursor is exclusive"({ again }) {
    const first = numberOf(again?.events[0]);
    if (!again || first === undefined) return notSeen("It needs a response that is streamed again.");
    return first > again.cursor ? confirmed() : contradicted(`After ${again.cursor} came ${first}.`);
  },

  "A poll shows partial output"({ poll }) {
    if (!poll) return NO_ID;
    if (poll.failure || !poll.body) return judgeFailure(poll);
    if (isFinal(poll.body)) return TOO_SHORT;
    const items = asArray(poll.body.output).map((item) => asObject(item) ?? {});
    if (items.length === 0) return contradicted("Once the gateway has to poll, the rest comes at the end.");
    return confirmed(items.some(hasText) ? "" : "It showed items, but none of the open text.");
  },

  "A response can be cancelled"({ poll, cancel }) {
    if (!cancel) return NO_ID;
    const status = asString(cancel.body?.status);
    if (status === "cancelled") return confirmed();
    if (poll?.body && !poll.failure && isFinal(poll.body)) return TOO_SHORT;
    // A 400 is also the answer for a response that has ended since the poll.
    if (cancel.failure) return judgeFailure(cancel, [404, 405, 501]);
    return isFinal(cancel.body ?? {})
      ? TOO_SHORT
      : notSeen(`It was accepted, but the status is still ${status}.`);
  },
};
