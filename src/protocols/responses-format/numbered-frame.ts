import { escapeLineSeparators, type Members, textOfMembers } from "../../core/json/text.ts";

/** Replaces the event's own number. The new one is the last member, so that a cursor can be found without parsing. */
export function numberedFrame(event: Members, number: number | string | undefined, name?: string): string {
  event.delete("sequence_number");
  if (number !== undefined) event.set("sequence_number", String(number));
  const lead = name === undefined ? "" : `event: ${name}\n`;
  return escapeLineSeparators(`${lead}data: ${textOfMembers(event)}\n\n`);
}
