/** What one trial says about each thing that mending a chat completion relies on. */
import type { Exchange } from "../exchange.ts";
import { judgeFailure } from "../openai.ts";
import { confirmed, contradicted, notSeen, type Questions, type Verdict } from "../verdicts.ts";
import { isError, type Trial } from "./trial.ts";

export const QUESTIONS: Questions<Trial> = {
  "The server continues a prefix"({ first, byPrefix, said, unsaid, usesPrefix }) {
    if (!byPrefix) return withoutText(first);
    const failed = judgeError(byPrefix);
    if (failed && failed.verdict !== "contradicted") return failed;
    const { rest, isDiscarded } = byPrefix;
    if (failed || isDiscarded) {
      const why = failed?.note ?? "It began a new turn.";
      return contradicted(`${why} That does no harm, since the gateway then asks with a quote.`);
    }
    const [goesOn, startsAgain] = [beginAlike(rest, unsaid), beginAlike(rest, said)];
    if (goesOn === startsAgain) return notSeen("Its words do not show that. Try another --prompt.");
    if (goesOn) return confirmed(usesPrefix ? "" : "The gateway uses that only with UPSTREAM_KIND=vllm.");
    return usesPrefix
      ? contradicted(
          "It started again, so a client would get the text's start twice.",
          "UPSTREAM_KIND=openai",
        )
      : contradicted("It started again. That does no harm, since this kind is asked with a quote.");
  },

  "The model repeats a quote and goes on"({ first, byQuote, usesPrefix }) {
    if (!byQuote) return withoutText(first);
    if (byQuote.rest !== "") return confirmed();
    const failed = judgeError(byQuote);
    if (failed) return failed;
    return usesPrefix
      ? contradicted("This matters only if the server does not continue a prefix.")
      : contradicted("A break in a text will not be mended, unless THROUGHLINE_HOLD is `all`.");
  },

  "The turn after a mend is accepted"({ nextTurn }) {
    if (!nextTurn) return notSeen("It needs a text that was mended.");
    return judgeError(nextTurn) ?? confirmed();
  },
};

function withoutText({ failure }: Exchange): Verdict {
  return notSeen(failure ? `The request failed: ${failure}` : "It needs a text in several chunks.");
}

function judgeError(reply: Exchange): Verdict | undefined {
  if (reply.failure) return judgeFailure(reply, [400, 422, 501]);
  return reply.events.some(isError) ? notSeen("The reply ended in an error.") : undefined;
}

/** Whether one text is the start of the other. Some servers trim a reply's first spaces. */
function beginAlike(one: string, other: string): boolean {
  const [a, b] = [one.trim(), other.trim()];
  return a !== "" && (a.startsWith(b) || b.startsWith(a));
}
