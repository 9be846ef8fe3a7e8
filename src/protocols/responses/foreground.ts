/** What this protocol's reader and its view must agree on. */

/** What a stored event has as its `sequence_number` if it came with none, and is to be shown with none. */
export const UNNUMBERED = '"none"';

/** Whether the run was stored with the first view, which numbers every event and indexes every item itself. */
export function usesFirstView({ view }: { view: string }): boolean {
  return view === "foreground";
}
