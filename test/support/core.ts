/** A run with its protocol and its view, and nothing else: no socket, store, clock or randomness. */

import { loadConfig } from "../../src/config/config.ts";
import { RequestBody } from "../../src/core/json/request-body.ts";
import { Playback } from "../../src/core/log/playback.ts";
import { Recorder } from "../../src/core/log/recorder.ts";
import { AttemptBudget } from "../../src/core/run/attempt-budget.ts";
import { Run } from "../../src/core/run/run.ts";
import { FrameList } from "../../src/core/sse/frame-list.ts";
import { viewOf } from "../../src/protocols/protocols.ts";
import { Routes } from "../../src/upstream/routes.ts";

export const FIRST_IN_LINE = { waiting: 0, steered: false };

export class Core {
  now = 0;

  /** What a store would have. */
  writes = [];

  constructor({
    env = {},
    path = "/agent/invocations",
    headers = {},
    body,
    spec = {},
    budget = new AttemptBudget(),
  } = {}) {
    this.budget = budget;
    const config = loadConfig({ UPSTREAM_URL: "http://127.0.0.1", ...env });
    const { kind } = config.upstreams[0];
    ({ protocol: this.protocol, config: this.config } = new Routes(config, config.upstreams[0]).at(path));
    const sent = new RequestBody(
      JSON.stringify(body ?? { input: [{ role: "user", content: "Q" }], stream: true }),
    );
    const admitted = this.protocol.admit(
      { path, sent, body: sent.fields, header: (name) => headers[name] },
      this.config,
    );
    const { view, options, model, background, firstLeg } = admitted;
    const plain = { suppliesHistory: false, queued: false, isSteeredTurn: false };
    this.spec = { id: "resp_run", createdAt: 0, kind, view, options, model, background, ...plain, ...spec };
    this.firstLeg = firstLeg;
    this.newDriver();
  }

  get state() {
    return this.run.state;
  }

  /** What another replica makes of the stored writes. */
  replay() {
    const playback = new Playback(this.spec, viewOf(this.spec));
    const frames = new FrameList();
    for (const write of this.writes) playback.playStored(JSON.parse(write), frames);
    return { playback, frames: frames.parts.join("") };
  }

  /** Forgets all that has not been stored. */
  newDriver() {
    this.recorder = new Recorder(this.replay().playback);
    const legs = this.protocol.start(this.spec, this.firstLeg, this.recorder, this.config);
    this.run = new Run(this.spec, this.config, this.recorder, legs, this.budget, () => 0.5);
  }

  /** Stores what must be stored before a client sees it, as a driver does, and no more. */
  step(input) {
    const effects = this.run.step(input, this.now);
    const { frames, storeFirst } = this.recorder.takeFrames();
    if (storeFirst) this.store();
    return { effects, frames: frames.parts.join("") };
  }

  store() {
    this.writes.push(JSON.stringify(this.recorder.takeWrite().facts));
  }
}
