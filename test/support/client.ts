/** A client that shares no code with the gateway, so that a fault cannot hide in both. */
import { request } from "node:http";

export const INVOCATIONS = "/serving-endpoints/agent/invocations";
export const DELTA = "response.output_text.delta";
export const ITEM_DONE = "response.output_item.done";

export const ask = (prompt = "Q3?", extra = {}) => ({
  input: [{ role: "user", content: prompt }],
  stream: true,
  ...extra,
});

export class Answer {
  text = "";
  events = [];
  /** Whether the body ended properly. Unset while it is still coming. */
  whole;
  #rest = "";
  #waiters = new Set();

  constructor(response) {
    this.response = response;
    this.status = response.statusCode;
    this.headers = response.headers;
    this.id = response.headers["x-throughline-response-id"];
    response.setEncoding("utf8").on("data", (chunk) => this.#read(chunk));
    response.on("error", () => {});
    this.ended = new Promise((resolve) => {
      response.on("close", () => {
        this.whole = response.complete;
        this.#tell();
        resolve(this);
      });
    });
  }

  get json() {
    return JSON.parse(this.text);
  }

  get cursor() {
    return this.events.findLast((event) => event.sequence_number !== undefined)?.sequence_number ?? -1;
  }

  get items() {
    return itemsIn(this.events);
  }

  get error() {
    return this.events.find((event) => event.type === "error");
  }

  get terminal() {
    return this.events.findLast((event) => event.response);
  }

  /** Waits until the condition holds for some event, or for this answer's text. */
  until(condition) {
    return new Promise((resolve, reject) => {
      const look = () => {
        const found =
          typeof condition === "string" ? this.text.includes(condition) : this.events.find(condition);
        if (!found && this.whole === undefined) return;
        this.#waiters.delete(look);
        if (found) resolve(this);
        else reject(new Error(`The answer ended first:\n${this.text.slice(-2000)}`));
      };
      this.#waiters.add(look);
      look();
    });
  }

  leave() {
    this.response.destroy();
  }

  #read(chunk) {
    this.text += chunk;
    // Searching all of a long line again at each chunk would take quadratic time.
    const frames = chunk.includes("\n") ? (this.#rest + chunk).split(/\r?\n\r?\n/) : [this.#rest + chunk];
    this.#rest = frames.pop();
    for (const frame of frames) {
      const data = /^data: (\{[^\r\n]*)/m.exec(frame)?.[1];
      if (data) this.events.push(JSON.parse(data));
    }
    this.#tell();
  }

  #tell() {
    for (const look of this.#waiters) look();
  }
}

/** Resolves with the headers. A string or bytes are sent as they are, and so is the path. */
export function open(origin, method, path, body, headers = {}, signal) {
  const sent =
    body === undefined || typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body);
  return new Promise((resolve, reject) => {
    const all = { ...(sent !== undefined && { "content-type": "application/json" }), ...headers };
    request(origin, { method, path, headers: all, agent: false, signal }, (response) =>
      resolve(new Answer(response)),
    )
      .on("error", reject)
      .end(sent);
  });
}

/** The calls that a client can make to one server. Those that `start` return as soon as headers come. */
export function clientOf(url, common = {}) {
  const start = (method, path, body, headers) => open(url, method, path, body, { ...common, ...headers });
  const call = async (...args) => (await start(...args)).ended;
  const stored = (id) => `/v1/responses/${id}`;
  return {
    url,
    call,
    as: (token) => clientOf(url, { authorization: `Bearer ${token}` }),
    start: (body = ask(), headers = {}) => start("POST", INVOCATIONS, body, headers),
    post: (body = ask(), headers = {}) => call("POST", INVOCATIONS, body, headers),
    retrieve: (id) => call("GET", stored(id)),
    startResume: (id, cursor = -1) => start("GET", `${stored(id)}?stream=true&starting_after=${cursor}`),
    resume: (id, cursor = -1) => call("GET", `${stored(id)}?stream=true&starting_after=${cursor}`),
    cancel: (id) => call("POST", `${stored(id)}/cancel`),
    delete: (id) => call("DELETE", stored(id)),
  };
}

export async function collect(stream) {
  const events = [];
  for await (const event of await stream) events.push(event);
  return events;
}

export const itemsIn = (events) =>
  events.filter((event) => event.type === ITEM_DONE).map((event) => event.item);

export const textOf = (item) =>
  item.output ?? item.content?.map?.((part) => part.text).join("") ?? item.content;

/** What the finished messages and tool outputs say, less the gateway's notes of interruptions. */
export const saidIn = (items) =>
  items
    .filter(
      (item) =>
        item.status !== "incomplete" && (item.type === "message" || item.type === "function_call_output"),
    )
    .map(textOf)
    .filter((text) => !/interrupted|^<name>/.test(text));

export const sequenceOf = (events) => events.flatMap((event) => event.sequence_number ?? []);

export const rises = (numbers) => numbers.every((number, at) => at === 0 || number > numbers[at - 1]);

/** What shows in a stream of the upstream dialect after a frame and this many heartbeats. */
export const heartbeats = (count) => "\n\n".repeat(count + 1);
