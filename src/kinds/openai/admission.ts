/** Which requests are sent in the background. */
import { splice } from "../../json/text.ts";
import { asArray, asString } from "../../json/value.ts";
import { asModel } from "../../log/shapes.ts";
import type { Admission, Candidate } from "../../run/admission.ts";

/** What a run's spec holds. */
export type Options = {
  /** The path under which the upstream serves its responses by id. */
  responses: string;
  /** What the client asked to have included. A later request gets only what it asks for again. */
  include: string[];
};

const CREATE = /\/(responses|invocations)\/*$/i;

export function mayBecomeRun(path: string): boolean {
  return CREATE.test(path);
}

export function admit({ path, body, text }: Candidate): Admission | undefined {
  if (typeof (body.stream ?? false) !== "boolean") return undefined;
  // A client in the background resumes by itself, and the gateway never widens what the vendor retains.
  if ((body.background ?? false) !== false || (body.store ?? true) !== true) return undefined;
  if (/invocations\/*$/i.test(path) && !Array.isArray(body.input)) return undefined;

  const stream = body.stream === true;
  const options: Options = {
    responses: path.replace(CREATE, "/responses"),
    include: asArray(body.include).flatMap((name) => asString(name) ?? []),
  };
  const added = stream ? /background/i : /background|stream/i;
  return {
    model: asModel(asString(body.model)) ?? "",
    view: "foreground-2",
    options,
    firstLeg: splice(text, { background: "true", stream: "true" }),
    stream,
    background: false,
    ephemeral: false,
    passesThroughOn: (status, reply) => [400, 422, 501].includes(status) && added.test(reply),
  };
}
