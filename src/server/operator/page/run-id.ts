/** The page and the API both use this file, so it needs neither the DOM nor Node. */

/** A run's own id in whatever was pasted: quotes, a log line, a URL, or an id that a terminal has wrapped. */
export const idIn = (text: string) => /resp_tl[0-9a-f]{56}/.exec(text.toLowerCase().replace(/\s/g, ""))?.[0];
