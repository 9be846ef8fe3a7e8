/** A terminal event lists the response's items again. The log stores each item once, and refers to it by its place. */
import { elements, member, patch, Raw } from "../../core/json/text.ts";
import type { Fact, Json } from "../../core/log/format.ts";
import type { Output } from "../../core/log/output.ts";

type ResponseClosed = Extract<Fact, { type: "response_closed" }>;

/** The fact of a terminal event. `response` is the event's response object, as it is to be stored. */
export function closedFact(event: Json, response: Json, { finished }: Output): ResponseClosed {
  const listed = member(response, "output");
  const places = new Map([...finished].map(([place, text]) => [text, place]));
  const output = listed?.startsWith("[")
    ? elements(listed).map((item) => places.get(item) ?? item)
    : undefined;
  const stored = new Raw(patch(response, output ? { output: [] } : {}));
  return { type: "response_closed", event: patch(event, { response: stored }), output };
}

/** The items that the terminal event listed, if the fact has them. */
export function listedItems({ output }: ResponseClosed, { finished }: Output): Json[] | undefined {
  return output?.map((item) => (typeof item === "number" ? (finished.get(item) as Json) : item));
}
