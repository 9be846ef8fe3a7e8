/**
 * How the simulated Supervisor behaves. No real checkpoint has been recorded in public, so each
 * thing that is not known about one is a switch, and so is each form that an error can take.
 */
import { amount, defaultsOf, pick, type ValuesOf, whether } from "../switches.ts";

// biome-ignore format: a table reads best with one switch to a line
export const SWITCHES = {
  steps: amount(6, "Tool steps before the answer."),
  approvalStep: amount(0, "The step that needs a person's approval; 0 for none."),
  stepsPerLeg: amount(2, "Steps after which the time limit falls; 0 for no limit."),
  deltaMs: amount(0, "Pause before each text delta."),
  toolMs: amount(0, "How long a tool takes."),

  followUpField: pick(["input", "messages", "either"], "The field in which a follow-up is accepted."),
  afterCheckpoint: pick(["end", "message", "hang", "reset"], "What follows a checkpoint in its leg."),
  stepRestarts: whether(false, "Whether step starts at 1 again in each leg."),
  traceCompletes: whether(false, "Whether return_trace brings response.completed."),
  sendsDone: whether(true, "Whether a stream ends with [DONE]."),
  checkpointWithApproval: whether(false, "Whether a checkpoint follows an approval request."),
  stopsOnClose: whether(true, "Whether closing the connection stops the agent."),
  acceptsInterrupted: whether(true, "Whether a history may hold an interrupted call's output."),

  lifecycle: pick(["sparse", "full", "double"], "Supervisor's two event types, OpenAI's whole lifecycle, or that twice in a body."),
  recap: pick(["same", "new-ids", "late-items"], "How a terminal response differs from the stream: not at all, in its ids, or by alone finishing the tools' outputs."),
  reasoning: whether(false, "Whether each message follows a reasoning item, which is refused if it comes back with a status."),
  chat: pick(["off", "text", "parts"], "Answer in chat chunks, whose content is a string or a list of parts."),
  ids: pick(["repeated", "unique", "missing"], "What item ids are like."),
  handOffOutput: whether(false, "Whether a hand-off has an output item."),
  finalDone: whether(true, "Whether the answer's deltas are followed by its done event."),
  lineEnd: pick(["lf", "crlf"], "How lines end."),
  prelude: pick(["none", "bom", "blank-line", "comment"], "What comes before the first frame."),
  label: pick(["event-stream", "plain", "none"], "The stream's content type."),
  encoding: pick(["identity", "gzip", "deflate", "br"], "How streams and refusals are compressed, whatever was asked for."),
  splitBytes: amount(0, "Cut the body into writes of this size; 0 for one write to an event."),
  maxRequestBytes: amount(4_194_304, "The largest request."),
  tokenMs: amount(3_600_000, "The life of a service principal's token."),

  errorStep: amount(0, "The step at which the stream reports an error; 0 for none."),
  errorForm: pick(["riding", "flat", "nested", "untyped", "untyped-code", "failed", "completed-failed", "detail", "object", "message"], "How it does so."),
  tearStep: amount(0, "The step whose call is cut in mid-frame, until the agent is told to continue; 0 for none."),
  tearForm: pick(["body-ends", "done-follows"], "Whether the body ends there, or the frame does and [DONE] follows."),
  outageMs: amount(0, "For how long follow-ups fail at once, from the first one on."),
  outageForm: pick(["502", "504", "503", "429", "reset", "empty"], "How they do so. Empty is a stream with no event."),
  identityFailures: amount(0, "How many identity look-ups get 429 before one is answered."),
  refuseStatus: amount(0, "Refuse requests with this status; 0 for not at all."),
  refuseOn: pick(["follow-up", "any"], "Which requests are refused."),
  refuseBody: pick(["json", "html", "text", "empty"], "The refusal's body."),
};

export type Switches = ValuesOf<typeof SWITCHES>;

export const DEFAULT_SWITCHES = defaultsOf(SWITCHES);
