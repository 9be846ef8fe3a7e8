/** The filter and the selected run live in the address, so that they survive a reload and can be shared. */
import { idIn } from "./run-id.ts";

const FILTERS = ["status", "upstream", "endpoint", "figure", "since", "after"];

export type Filter = Record<string, string>;

export const selectedId = () => idIn(location.hash);

export function filter(): Filter {
  return Object.fromEntries(
    [...new URLSearchParams(location.search)].filter(([name, value]) => value && FILTERS.includes(name)),
  );
}

export function setFilter(wanted: Filter): void {
  const url = new URL(location.href);
  url.search = new URLSearchParams(Object.entries(wanted).filter(([, value]) => value)).toString();
  // A relative URL, because the real address may hold a password that `location` leaves out.
  if (url.search !== location.search) history.pushState(null, "", `${url.search || "?"}${url.hash}`);
}
