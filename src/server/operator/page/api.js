const POLL = 1000;
const PATIENCE = 15_000;
const STALE_AFTER = 5000;

export async function api(path, method = "GET") {
  // `fetch` refuses an address with a password in it, which the page's own may be.
  const url = `${location.origin}${location.pathname}api/${path}`;
  const response = await fetch(url, {
    method,
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE),
  }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  if (response.ok) return response.json();
  const { message = `The gateway answered ${response.status}.`, error } = await response
    .json()
    .catch(() => ({}));
  throw Object.assign(new Error(message), { code: error?.code });
}

/** Asks one question over and over. An answer to an earlier question is never shown. */
export class Feed {
  data;
  error;
  #answeredAt;
  #round = 0;
  #timer;

  /** `path` gives nothing if there is nothing to ask. */
  constructor(path, onChange) {
    this.path = path;
    this.onChange = onChange;
  }

  get age() {
    return Date.now() - this.#answeredAt;
  }

  get stale() {
    return this.error !== undefined || this.age > STALE_AFTER;
  }

  restart() {
    this.data = undefined;
    this.error = undefined;
    this.#answeredAt = Date.now();
    this.onChange();
    return this.refresh();
  }

  async refresh() {
    const round = ++this.#round;
    clearTimeout(this.#timer);
    const path = document.hidden ? undefined : this.path();
    if (!path) return;
    const outcome = await api(path).then(
      (data) => ({ data, error: undefined }),
      (error) => ({ error }),
    );
    if (round !== this.#round) return;
    Object.assign(this, outcome);
    if (!outcome.error) this.#answeredAt = Date.now();
    this.#timer = setTimeout(() => this.refresh(), POLL);
    this.onChange();
  }
}
