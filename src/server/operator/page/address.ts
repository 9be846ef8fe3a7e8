/** The filter and the selected run live in the address, so that they survive a reload and can be shared. */

const FILTERS = ["status", "upstream", "endpoint", "after"];

export type Filter = Record<string, string>;

/** The id in whatever was pasted: quotes, a log line, a URL, or an id that a terminal has wrapped. */
export const idIn = (text: string) => /resp_tl[0-9a-f]{56}/.exec(text.toLowerCase().replace(/\s/g, ""))?.[0];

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
