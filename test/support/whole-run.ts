/**
 * Plays a whole run of any protocol on the pure core, with a simulated clock.
 *
 * An upstream is a function from a request and the simulated time to a reply:
 *
 *     { status, headers, bytes, ending: "end" | "reset" | "silence" | "death" | "death_after_write" }
 *
 * With a death, the replica dies once it has read the bytes, and a new driver starts from the stored writes.
 * A reply with no status broke off, or stayed silent, before its headers. The clock stands still while
 * the upstream works and then jumps to the next alarm, so an hour's outage takes milliseconds.
 */
import { request as httpRequest } from "node:http";
import { isDeepStrictEqual } from "node:util";
import { FrameList } from "../../src/core/sse/frame-list.ts";
import { FrameParser } from "../../src/core/sse/frames.ts";
import { viewOf } from "../../src/protocols/protocols.ts";
import { concludeEnding } from "../../src/server/routes/answers.ts";
import { Core, FIRST_IN_LINE } from "./core.ts";

export const claudeRun = (body, env = {}) => ({
  env: { UPSTREAM_KIND: "anthropic", ...env },
  path: "/v1/messages",
  headers: { "x-api-key": "ada", "anthropic-version": "2023-06-01" },
  body,
});

export const openaiRun = (body, env = {}) => ({
  env: { UPSTREAM_KIND: "openai", ...env },
  path: "/v1/responses",
  headers: { authorization: "Bearer ada" },
  body,
});

/** `setup` is that of `Core`. Resolves to the requests that the upstream got, and the reply that the client got. */
export async function playRun(setup, upstream) {
  const driver = new SimulatedDriver(setup, upstream);
  await driver.drive();
  return { core: driver.core, requests: driver.requests, reply: driver.clientReply() };
}

class SimulatedDriver {
  requests = [];
  frames = "";
  effects = [];
  wakeAt = Infinity;
  /** When the idle time-out ends the open request, if its upstream has fallen silent. */
  idleAt = Infinity;

  constructor(setup, upstream) {
    this.core = new Core(setup);
    this.setup = setup;
    this.upstream = upstream;
  }

  async drive() {
    this.step({ is: "arrived", how: "created", place: FIRST_IN_LINE, cancelled: false });
    while (!this.core.state.ending) {
      const effect = this.effects.shift();
      if (!effect) this.advanceClock();
      else if (effect.do === "prepare") this.step({ is: "prepared", replica: "a" });
      else if (effect.do === "wake") this.wakeAt = effect.at;
      else if (effect.do === "close") this.idleAt = Infinity;
      else if (effect.do === "send" || effect.do === "resume") await this.send(effect);
      else if (effect.do === "send_beside" || effect.do === "peek") await this.sendBeside(effect);
      else throw new Error(`The effect ${effect.do} is not simulated.`);
    }
  }

  step(input) {
    const { effects, frames } = this.core.step(input);
    this.frames += frames;
    this.effects.push(...effects);
  }

  advanceClock() {
    const { core, wakeAt, idleAt } = this;
    if (Math.min(wakeAt, idleAt) === Infinity) throw new Error("The run waits, and has set no alarm.");
    core.now = Math.max(core.now, Math.min(wakeAt, idleAt));
    if (idleAt < wakeAt) {
      this.idleAt = Infinity;
      this.step({ is: "stopped", how: "silence" });
    } else {
      this.wakeAt = Infinity;
      this.step({ is: "woken" });
    }
  }

  ask({ body, request: resume }) {
    const query = resume?.query.length ? `?${new URLSearchParams(resume.query)}` : "";
    const { path = "/agent/invocations", headers = {} } = this.setup;
    const request = resume
      ? { method: resume.method, path: resume.path + query, headers }
      : { method: "POST", path, headers, text: body.toString() };
    this.requests.push({ ...request, at: this.core.now });
    return this.upstream(request, this.core.now);
  }

  async send(effect) {
    const { config, now } = this.core;
    this.step({ is: "left" });
    const reply = await this.ask(effect);
    for (const input of inputsOf(reply)) this.step(input);
    if (isDeath(reply) && !this.core.state.ending) this.takeOver(reply.ending === "death_after_write");
    if (reply.ending !== "silence") return;
    const limit = effect.idleLimits?.[reply.status ? "body" : "status"] ?? config.idleTimeout;
    this.idleAt = limit === 0 ? Infinity : now + limit;
  }

  /** The client is behind an edge, so it goes on from the stored frames. */
  takeOver(storesAll) {
    const { core } = this;
    if (storesAll) core.store();
    core.newDriver();
    Object.assign(this, { frames: core.replay().frames, effects: [], wakeAt: Infinity });
    this.step({ is: "arrived", how: "takeover", place: FIRST_IN_LINE, cancelled: false });
  }

  /** If a second request fails, the first is still open, so the run is not told. */
  async sendBeside(effect) {
    const reply = await this.ask(effect);
    if (!isComplete(reply)) return;
    if (effect.do === "peek") this.step({ is: "peeked", reply: wholeOf(reply) });
    else if (reply.status < 300) this.step({ is: "reply", reply: wholeOf(reply) });
  }

  /** With no heartbeats. `breaks` means that the connection is broken after the text. */
  clientReply() {
    const { spec, state, recorder, protocol } = this.core;
    const streams = this.setup.body ? this.setup.body.stream === true : true;
    const rest = new FrameList().add(streams ? this.frames : recorder.playback.response());
    const { errorBody, isModelApi } = protocol;
    const style = { streams, view: viewOf(spec), errorBody, isModelApi };
    const { answer } = concludeEnding({ rest, ending: state.ending }, style, { isCreator: true });
    const { parts, breaks = false, instead } = answer;
    if (instead === "break") return { text: "", breaks: true };
    if (instead) {
      const { status, headers, body } = instead;
      return { status, headers, text: Buffer.from(body, "base64").toString(), breaks: false };
    }
    const headers = { "content-type": streams ? "text/event-stream" : "application/json" };
    return { status: 200, headers, text: parts.join(""), breaks };
  }
}

const isDeath = ({ ending }) => ending.startsWith("death");

/** All that a run is told of a reply. */
function inputsOf(reply) {
  const { status, headers, bytes, ending } = reply;
  const stop =
    ending === "silence" || isDeath(reply)
      ? []
      : [{ is: "stopped", how: ending === "end" ? "body_ended" : "reset" }];
  const isStream = status < 300 && /^text\/event-stream/.test(headers["content-type"]);
  if (!isStream) return isComplete(reply) ? [{ is: "reply", reply: wholeOf(reply) }] : stop;
  const inputs = [{ is: "stream" }];
  const parser = new FrameParser(Infinity, {
    onFrame: (data, name) => inputs.push({ is: "frame", data, name }),
    onStrayLine: (line) => inputs.push({ is: "stray_line", line }),
  });
  parser.feed(bytes);
  if (ending === "end") parser.end();
  return [...inputs, ...stop];
}

/** A refusal stands even if its body broke off. */
const isComplete = ({ status, ending }) => status >= 300 || (status !== undefined && ending === "end");

const wholeOf = ({ status, headers, bytes }) => ({ status, headers, body: bytes });

export const streamOf = (bytes, ending = "end") => ({
  status: 200,
  headers: { "content-type": "text/event-stream" },
  bytes: Buffer.from(bytes),
  ending,
});

/** A simulator as an upstream. Each reply is read to its end before the run sees any of it. */
export const served =
  ({ url }) =>
  ({ method, path, headers, text }) =>
    new Promise((resolve) => {
      const read = (response) => {
        const chunks = [];
        response.on("data", (chunk) => chunks.push(chunk)).on("error", () => {});
        response.on("close", () => {
          const { statusCode: status, headers, complete } = response;
          resolve({ status, headers, bytes: Buffer.concat(chunks), ending: complete ? "end" : "reset" });
        });
      };
      httpRequest(url, { method, path, headers, agent: false }, read)
        .on("socket", (socket) => socket.on("close", () => setImmediate(resolve, { ending: "reset" })))
        .on("error", () => {})
        .end(text);
    });

/** Asks the upstream once for each distinct request, so that thousands of runs share a few replies. */
export function remembering(upstream) {
  const replies = new Map();
  return (request, now) => {
    const key = `${request.method} ${request.path} ${request.text}`;
    if (!replies.has(key)) replies.set(key, upstream(request, now));
    return replies.get(key);
  };
}

/** An upstream for one run, whose reply to the request with the index `leg` stops after `byte` bytes. */
export function cutting(upstream, { leg, byte, ending }) {
  let count = 0;
  return async (request, now) => {
    const isCut = count++ === leg;
    const reply = await upstream(request, now);
    return isCut ? cutOff(reply, byte, ending) : reply;
  };
}

const cutOff = (reply, byte, ending) => ({ ...reply, bytes: reply.bytes.subarray(0, byte), ending });

/** Where to cut a reply: before each of its bytes. */
export const everyByte = (bytes) => bytes.keys();

/** Where to cut a reply: before its first event, and after each. */
export const everyEvent = (bytes) => [
  0,
  ...[...bytes.toString("latin1").matchAll(/\r?\n\r?\n/g)].map((end) => end.index + end[0].length),
];

/**
 * Plays the run unbroken, and then checks it with a cut at each of the `places` in each of its replies. The upstream
 * must give the same request the same reply. Resolves to the unbroken run's replies.
 */
export async function sweepCuts(setup, upstream, { places = everyByte, ending }, check) {
  const { requests } = await playRun(setup, upstream);
  const replies = await Promise.all(requests.map((request) => upstream(request, request.at)));
  for (const [leg, reply] of replies.entries()) {
    let last;
    for (const byte of places(reply.bytes)) {
      const cut = { leg, byte, ending };
      try {
        // The core is pure, so two cuts that the parser turns into the same inputs have the same run.
        const inputs = inputsOf(cutOff(reply, byte, ending));
        if (!isDeepStrictEqual(inputs, last?.inputs))
          last = { inputs, run: await playRun(setup, cutting(upstream, cut)) };
        await check(last.run, cut);
      } catch (error) {
        error.message = `With the cut ${JSON.stringify(cut)}: ${error.message}`;
        throw error;
      }
    }
  }
  return replies;
}

/** A `fetch` that gives a real SDK what the run's client got. */
export const fetchOf =
  ({ status, headers, text, breaks }) =>
  async () => {
    if (status === undefined) throw new TypeError("fetch failed");
    async function* body() {
      yield Buffer.from(text);
      if (breaks) throw new TypeError("terminated");
    }
    return new Response(ReadableStream.from(body()), { status, headers });
  };

/** The events in a stream's text. It throws unless every frame parses. */
export const eventsIn = ({ text }) =>
  text
    .split("\n")
    .filter((line) => !/^(event: |data: \[DONE\]$|$)/.test(line))
    .map((line) => JSON.parse(/^data: (\{.*)/s.exec(line)[1]));
