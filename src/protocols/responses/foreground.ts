/** What the kind that runs a response in the background and the view that shows it must agree on. */

/** What a stored event has as its `sequence_number` if it came with none, and is to be shown with none. */
export const UNNUMBERED = '"none"';

/** The view of the runs that an earlier release made. It gives every event a number and every item an index itself. */
export function usesFirstView({ view }: { view: string }): boolean {
  return view === "foreground";
}
