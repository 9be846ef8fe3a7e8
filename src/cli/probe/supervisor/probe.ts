/** Runs one task against a real endpoint, and reports whether the gateway's assumptions hold. */

import { writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import type { Config } from "../../../config/config.ts";
import { objectText, rawArray } from "../../../core/json/text.ts";
import { ITEM_DONE, type Item, itemOf, typeOfItem } from "../../../protocols/responses-format/events.ts";
import { interruptedOutput } from "../../../protocols/supervisor/calls.ts";
import { answerTo, CONTINUE_MESSAGE } from "../../../protocols/supervisor/checkpoint.ts";
import type { HistoryField } from "../../../protocols/supervisor/options.ts";
import { tokenSource } from "../../../upstream/databricks/service-token.ts";
import { legHeaders } from "../../../upstream/headers.ts";
import { UsageError } from "../../usage.ts";
import { nameAndPrompt, type ProbeContext } from "../command.ts";
import { findingsOf, printFailure, printFindings, printSettings } from "../verdicts.ts";
import { asksApproval, type Evidence, QUESTIONS } from "./findings.ts";
import { type Recording, record, type Target } from "./record.ts";
import { shapeOf } from "./shape.ts";

export const USAGE = `Usage: throughline probe <endpoint> --prompt <task> [--save <file>]

Runs the task on the endpoint, with DATABRICKS_HOST and either DATABRICKS_TOKEN or
DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET. Its tools really run; approvals are never given.
One more request, which asks for no work, tests a history with an interrupted call.

  --prompt  A task that takes over five minutes shows the most.
  --save    Write the stream's shape, with all content removed, for a bug report.`;

const NO_WORK = "Reply with the word OK. Do not call any tool, and do not repeat an interrupted call.";

const userMessage = (content: string) => JSON.stringify({ role: "user", content });

export async function probeDatabricks(args: string[], { config, upstream }: ProbeContext): Promise<void> {
  const options = { prompt: { type: "string" }, save: { type: "string" } } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [endpoint, prompt] = nameAndPrompt(positionals, values.prompt, USAGE);
  if (!/^[\w-]+$/.test(endpoint)) {
    throw new UsageError("Give the endpoint's name, such as mas-1a2b3c4d-endpoint, and not its URL.");
  }

  const tokens = tokenSource(config, upstream);
  if (!tokens) {
    throw new UsageError(
      "The probe needs DATABRICKS_TOKEN, or DATABRICKS_CLIENT_ID with DATABRICKS_CLIENT_SECRET.",
    );
  }
  const target: Target = {
    upstream,
    path: `/serving-endpoints/${endpoint}/invocations`,
    headers: async () => ({ ...legHeaders({}), authorization: `Bearer ${await tokens.get()}` }),
    maxEventBytes: config.maxEventBytes,
  };

  const evidence = await runTask(target, prompt, config);
  evidence.mended = await tryMendedHistory(target, evidence.legs[0]?.items);
  await report(evidence);
  if (values.save) {
    writeFileSync(values.save, `${JSON.stringify(shapeOf(evidence.legs), null, 1)}\n`);
    console.log(`\nThe stream's shape is in ${values.save}.`);
  }
}

function bodyOf(field: HistoryField, history: string[]): string {
  return objectText({
    [field]: rawArray(history),
    databricks_options: { long_task: true, return_trace: true },
    stream: true,
  });
}

async function runTask(target: Target, prompt: string, { maxLegs }: Config): Promise<Evidence> {
  const evidence: Evidence = { legs: [] };
  const history = [userMessage(prompt)];
  const refusesField = ({ status }: Recording) => status === 400 || status === 422;
  const send = (field: HistoryField) => {
    console.log(`Leg ${evidence.legs.length + 1}, with the history in \`${field}\``);
    return record(target, bodyOf(field, history), (event) => {
      const item = event.type === ITEM_DONE && itemOf(event);
      if (item) console.log(`  ${JSON.stringify(typeOfItem(item.value)).slice(1, -1)}`);
      return true;
    });
  };

  for (;;) {
    let leg = await send(evidence.field === "messages" ? "messages" : "input");
    if (evidence.legs.length === 1) {
      const other = refusesField(leg);
      if (other) leg = await send("messages");
      if (leg.status === 200) evidence.field = other ? "messages" : "input";
      else if (refusesField(leg)) evidence.field = "neither";
    }
    evidence.legs.push(leg);
    if (!leg.checkpoint || leg.failure || asksApproval(leg) || evidence.legs.length >= maxLegs) {
      return evidence;
    }
    history.push(...leg.items.map(({ text }) => text), leg.checkpoint.text, answerTo(leg.checkpoint));
  }
}

/** Uses a prompt that asks for no work, so that the agent has no reason to run the user's tool again. */
async function tryMendedHistory(target: Target, items: Item[] = []): Promise<Recording | undefined> {
  const at = items.findIndex(({ value }) => value.type === "function_call");
  if (at < 0) return undefined;
  console.log("One more request, with an interrupted call in its history");
  const begun = items.slice(0, at + 1).map(({ text }) => text);
  const mending = [interruptedOutput(String(items[at]?.value.call_id)), CONTINUE_MESSAGE];
  return record(target, bodyOf("input", [userMessage(NO_WORK), ...begun, ...mending]), () => false);
}

async function report(evidence: Evidence): Promise<void> {
  const { legs } = evidence;
  const last = legs.at(-1) as Recording;
  const failure = failureOf(last);
  const longest = Math.ceil(Math.max(...legs.map(({ took }) => took)) / 1000);
  if (failure) printFailure(`Leg ${legs.length}`, failure);
  else console.log(`\nLegs: ${legs.length}. The longest took ${longest} s.`);

  const findings = await findingsOf(QUESTIONS, evidence);
  printFindings(findings);
  printSettings(findings, legs.some((leg) => leg.checkpoint) ? [`THROUGHLINE_DRAIN=${longest + 30}s`] : []);
}

function failureOf(last: Recording): string | undefined {
  if (last.failure) return last.failure.message;
  if (asksApproval(last)) return undefined;
  if (last.checkpoint) return "It ended at a checkpoint, and THROUGHLINE_MAX_LEGS allows no more.";
  return last.end === "done" || last.end === "body_ended" ? undefined : `Its stream broke off (${last.end}).`;
}
