const POLL_EVERY = 1000;
const REQUEST_TIMEOUT = 15_000;
const STALE_AFTER = 5000;

export type ApiError = Error & { code?: string };

export async function api<Reply>(path: string, method = "GET"): Promise<Reply> {
  // Not a relative URL: the page's own address may hold a password, and `fetch` refuses such an address.
  const url = `${location.origin}${location.pathname}api/${path}`;
  const response = await fetch(url, {
    method,
    cache: "no-store",
    signal: AbortSignal.timeout(REQUEST_TIMEOUT),
  }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  if (response.ok) return response.json();
  const body: { message?: string; error?: { code: string } } = await response.json().catch(() => ({}));
  const message = body.message ?? `The gateway answered ${response.status}.`;
  throw Object.assign(new Error(message), { code: body.error?.code });
}

/** Polls the API. A reply is dropped if a newer request has been sent since. */
export class Feed<Reply> {
  data?: Reply;
  error?: ApiError;
  #answeredAt = Date.now();
  #round = 0;
  #timer?: number;

  /** Polling stops when `path` returns nothing. */
  constructor(
    private readonly path: () => string | undefined,
    private readonly onChange: () => void,
    private readonly pollEvery = POLL_EVERY,
  ) {}

  get age(): number {
    return Date.now() - this.#answeredAt;
  }

  get stale(): boolean {
    return this.error !== undefined || this.age > STALE_AFTER;
  }

  restart(): Promise<void> {
    this.data = undefined;
    this.error = undefined;
    this.#answeredAt = Date.now();
    this.onChange();
    return this.refresh();
  }

  async refresh(): Promise<void> {
    const round = ++this.#round;
    clearTimeout(this.#timer);
    const path = document.hidden ? undefined : this.path();
    if (!path) return;
    const outcome = await api<Reply>(path).then(
      (data) => ({ data, error: undefined }),
      (error: ApiError) => ({ error }),
    );
    if (round !== this.#round) return;
    Object.assign(this, outcome);
    if (!outcome.error) this.#answeredAt = Date.now();
    this.#timer = setTimeout(() => this.refresh(), this.pollEvery);
    this.onChange();
  }
}
