/**
 * Plays each file in `scenarios/` against the core. A line at the margin is what happens, and the
 * indented lines under it are what the core must make of that: `>` for a line that the client gets,
 * `!` for an effect. After a change, `npm test -- core/scenarios --update` rewrites them for review.
 *
 *     set NAME=value, header name: value, path /…, body {…}    the run's settings and request
 *     arrive [takeover|handover] [behind]    a driver takes the run up, knowing only what is stored
 *     place [behind] [steered]               the run's place in its conversation changes
 *     send                                   the driver prepares the leg that is due, and it leaves
 *     stream, event: name, data: …           the upstream answers with a stream, and sends a frame
 *     reply 503 [body]                       it answers with anything else
 *     stop reset|body_ended|silence          its connection ends
 *     heavy, cancel, store, wait 250         the driver reports, stores its deltas, or lets ms pass
 *     poll                                   shows the response as it stands
 */
import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CANCELLED } from "../../src/core/run/failures.ts";
import { Core } from "../support/core.ts";

const FOLDER = new URL("scenarios/", import.meta.url);

class Player {
  setup = { env: {}, headers: {} };
  wakeAt = Infinity;

  play(line) {
    const [, verb, rest] = /^(\w+):? ?(.*)$/.exec(line);
    return this[verb](rest) ?? [];
  }

  set(rest) {
    this.setup.env[rest.split("=")[0]] = rest.split("=")[1];
  }

  header(rest) {
    this.setup.headers[rest.split(": ")[0]] = rest.split(": ")[1];
  }

  path(rest) {
    this.setup.path = rest;
  }

  body(rest) {
    this.setup.body = JSON.parse(rest);
  }

  event(name) {
    this.name = name;
  }

  store() {
    this.core.store();
  }

  arrive(rest) {
    this.core?.newDriver();
    this.core ??= new Core({ ...this.setup, spec: { queued: rest.includes("behind") } });
    const how = /takeover|handover/.exec(rest)?.[0] ?? "created";
    return this.step({ is: "arrived", how, place: placeIn(rest), cancelled: false });
  }

  place = (rest) => this.step({ is: "placed", place: placeIn(rest) });
  send = () => [...this.step({ is: "prepared", replica: "a" }), ...this.step({ is: "left" })];
  stream = () => this.step({ is: "stream" });
  stop = (how) => this.step({ is: "stopped", how });
  heavy = () => this.step({ is: "heavy" });
  cancel = () => this.step({ is: "failed", failure: CANCELLED });
  poll = () => [`= ${this.core.recorder.playback.response()}`];

  data(data) {
    const { name } = this;
    this.name = undefined;
    return this.step({ is: "frame", data, name });
  }

  reply(rest) {
    const reply = { status: Number(rest.slice(0, 3)), headers: {}, body: Buffer.from(rest.slice(4)) };
    return this.step({ is: "reply", reply });
  }

  wait(time) {
    const until = this.core.now + Number(time);
    const lines = [];
    while (this.wakeAt <= until && !this.core.state.ending) {
      this.core.now = Math.max(this.core.now, this.wakeAt);
      lines.push(...this.step({ is: "woken" }));
    }
    this.core.now = until;
    return lines;
  }

  step(input) {
    const { frames, effects } = this.core.step(input);
    const sent = frames.split("\n").filter(Boolean);
    return [...sent.map((line) => `> ${line}`), ...effects.flatMap((effect) => this.describe(effect))];
  }

  describe(effect) {
    const { now, state, config } = this.core;
    if (effect.do === "end") return `! end ${state.ending.status} ${state.ending.failure?.code ?? ""}`.trim();
    if (effect.request) {
      const { method, path, query } = effect.request;
      return `! ${effect.do} ${method} ${path} ${new URLSearchParams(query)}`.trim();
    }
    if (effect.do !== "wake") return `! ${effect.do} ${effect.body ?? effect.how ?? ""}`.trim();
    this.wakeAt = effect.at;
    return effect.at === config.runTimeout ? [] : `! wake in ${effect.at - now}`;
  }
}

function placeIn(words) {
  const steered = words.includes("steered");
  return { behind: words.includes("behind") ? "resp_ahead" : undefined, steered, waiting: Number(steered) };
}

test.each(readdirSync(FOLDER))("%s", async (file) => {
  const player = new Player();
  const script = readFileSync(new URL(file, FOLDER), "utf8")
    .split("\n")
    .filter((line) => !line.startsWith(" "));
  const played = script.flatMap((line) => [
    line,
    ...(/^\w/.test(line) ? player.play(line) : []).map((said) => `    ${said}`),
  ]);
  await expect(played.join("\n")).toMatchFileSnapshot(`scenarios/${file}`);
  // Another replica has only the stored facts, and must come to the same.
  player.store();
  expect(player.core.replay().playback.response()).toBe(player.core.recorder.playback.response());
});
