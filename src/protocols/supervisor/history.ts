/** The history that a stateless upstream needs for a conversation's next turn. */

import { GatewayError } from "../../core/errors.ts";
import { change, type Members, rawArray, textOfMembers } from "../../core/json/text.ts";
import { asString } from "../../core/json/value.ts";
import type { TurnRecord } from "../../core/log/format.ts";
import { APPROVAL, type Item, readItem } from "../responses-format/events.ts";
import { answeredCall, interruptedOutput } from "./calls.ts";
import type { HistoryField } from "./options.ts";

const EMPTY_TURN: TurnRecord = { input: [], output: [], unsettled: [] };

export function composeHistory(earlier: TurnRecord[], input: string[]): string[] {
  const turns = [...earlier, { ...EMPTY_TURN, input }];
  return turns.flatMap((turn, position) => {
    const { history, strayAnswer } = join(turns[position - 1] ?? EMPTY_TURN, turn.input.map(readItem));
    if (strayAnswer !== undefined && position === turns.length - 1) {
      const message = `No approval request "${strayAnswer}" is waiting. Only the turn right after a request can answer it.`;
      throw new GatewayError({ code: "invalid_request", message, param: "input" });
    }
    return history;
  });
}

/** One turn's output followed by the next one's input, with nothing left open between them. */
function join(previous: TurnRecord, input: Item[]): { history: string[]; strayAnswer?: string } {
  const askedInInput = new Set(input.map(approvalAsked));
  const answers = new Map<string, string>();
  const rest: string[] = [];
  for (const item of input) {
    const id = approvalAnswered(item);
    if (id !== undefined && !askedInInput.has(id)) answers.set(id, item.text);
    else rest.push(item.text);
  }

  // The upstream wants each answer directly after its request, and no request without one.
  const output = previous.output.map(readItem).flatMap((item) => {
    const id = approvalAsked(item);
    if (id === undefined) return item.text;
    const answer = answers.get(id) ?? denial(id);
    answers.delete(id);
    return [item.text, answer];
  });

  const supplied = new Set(input.map((item) => answeredCall(item.value)));
  const closings = previous.unsettled.filter((callId) => !supplied.has(callId)).map(interruptedOutput);
  return { history: [...output, ...closings, ...rest], strayAnswer: [...answers.keys()][0] };
}

function approvalAsked({ value }: Item): string | undefined {
  return value.type === APPROVAL ? asString(value.id) : undefined;
}

function approvalAnswered({ value }: Item): string | undefined {
  return value.type === "mcp_approval_response" ? asString(value.approval_request_id) : undefined;
}

function denial(id: string): string {
  return JSON.stringify({ type: "mcp_approval_response", approval_request_id: id, approve: false });
}

export function withHistory(body: Members, from: HistoryField, to: HistoryField, history: string[]): string {
  return textOfMembers(change(new Map(body), { [from]: undefined, [to]: rawArray(history) }));
}
