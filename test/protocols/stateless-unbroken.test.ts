/** What holding does to a stream with `store: false` that does not break: it only delays some events. */
import { describe, expect, test } from "vitest";
import { HOLD_LEVELS } from "../../src/protocols/mending/hold.ts";
import { wire } from "../support/background.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { sse } from "../support/stage.ts";
import { STATELESS, statelessModel, statelessRun, WITH_CALLS } from "../support/stateless.ts";
import { eventsIn, playRun, streamOf } from "../support/whole-run.ts";

const { lifecycle, message, call, numbered } = wire;
const TURN = lifecycle([message("m", "One two three."), call("a"), call("b")]);
const ERROR = { type: "error", code: "server_error", message: "A tool failed." };

const atEachEvent = (change) => TURN.map((_, at) => change(at));

const ODD_STREAMS = {
  "a repeated event": atEachEvent((at) => numbered(TURN).toSpliced(at, 0, numbered(TURN)[at])),
  "a skipped event": atEachEvent((at) => numbered(TURN).toSpliced(at, 1)).slice(0, -1),
  "an error that it outlives": atEachEvent((at) => numbered(TURN.toSpliced(at, 0, ERROR))),
  "an unknown event": atEachEvent((at) => numbered(TURN.toSpliced(at, 0, { type: "vendor.note" }))),
  "a frame that is no JSON": atEachEvent((at) => numbered(TURN).toSpliced(at, 0, "not JSON")),
  "constant numbers": [0, 7].map((number) => TURN.map((event) => ({ ...event, sequence_number: number }))),
  "numbers that leap or fall": [10, -1].map((step) =>
    TURN.map((event, at) => ({ ...event, sequence_number: 100 + step * at })),
  ),
  "no numbers": [TURN],
  "two lifecycles": [numbered([...TURN, ...TURN]), [...numbered(TURN), ...numbered(TURN), "[DONE]"]],
  "no lifecycle": [[...numbered(TURN.slice(2, -1)), "[DONE]"]],
};

describe.each(HOLD_LEVELS)("with `%s`, the client gets byte for byte", (hold) => {
  test("the simulator's streams", async () => {
    const { play } = await statelessModel();
    const tools = [{ type: "web_search" }, { type: "mcp" }];
    for (const body of [
      WITH_CALLS,
      { ...STATELESS, tools, reasoning: { summary: "auto" } },
      { ...STATELESS, input: "too long" },
    ]) {
      const { reply, legs } = await play(body, [], { hold });
      expect([reply.text, reply.breaks, legs.length]).toEqual([legs[0].bytes.toString(), false, 1]);
    }
  });

  test.each(Object.keys(ODD_STREAMS))("a stream with %s", async (name) => {
    for (const [at, events] of ODD_STREAMS[name].entries()) {
      const text = sse(...events);
      const { reply, requests } = await playRun(statelessRun(WITH_CALLS, { hold }), () => streamOf(text));
      expect([reply.text, reply.breaks, requests.length], `variant ${at}`).toEqual([text, false, 1]);
    }
  });
});

test.each([
  [2, true],
  [0, false],
])(
  "with `partial_images: %i`, a preview goes out before its image is whole: %s",
  (partial_images, isLive) => {
    const core = new Core(
      statelessRun({ ...STATELESS, tools: [{ type: "image_generation", partial_images }] }),
    );
    core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE, cancelled: false });
    for (const input of [{ is: "prepared", replica: "a" }, { is: "left" }, { is: "stream" }])
      core.step(input);
    const preview = { type: "response.image_generation_call.partial_image", output_index: 0, item_id: "i" };
    const events = [TURN[0], wire.added(0, { type: "image_generation_call", id: "i" }), preview];
    const frames = events.map((event) => core.step({ is: "frame", data: JSON.stringify(event) }).frames);
    expect(frames.join("").includes(preview.type)).toBe(isLive);
  },
);

describe("keepalive events", () => {
  const HEARTBEAT = 10_000;
  const BEFORE_CALL = TURN.slice(0, TURN.findIndex(({ item }) => item?.id === "a") + 1);
  const CALL_DELTA = {
    type: "response.function_call_arguments.delta",
    output_index: 1,
    item_id: "a",
    delta: "x",
  };

  /** `wait` lets one heartbeat's time go by, and returns the types of the events that the client got in it. */
  function streaming(events) {
    const core = new Core(statelessRun(WITH_CALLS, { env: { THROUGHLINE_HEARTBEAT: `${HEARTBEAT}ms` } }));
    let [text, wakeAt] = ["", Infinity];
    const step = (input) => {
      const { effects, frames } = core.step(input);
      text += frames;
      wakeAt = effects.findLast((effect) => effect.do === "wake")?.at ?? wakeAt;
      if (effects.some((effect) => effect.do === "prepare")) step({ is: "prepared", replica: "a" });
      return frames;
    };
    const send = (event) => step({ is: "frame", data: JSON.stringify(event) });
    function wait(meanwhile = () => {}) {
      text = "";
      for (const end = core.now + HEARTBEAT; core.now < end; ) {
        core.now += HEARTBEAT / 10;
        meanwhile();
        if (wakeAt <= core.now) step({ is: "woken" });
      }
      return [...new Set(eventsIn({ text }).map(({ type }) => type))];
    }
    step({ is: "arrived", how: "created", place: FIRST_IN_LINE, cancelled: false });
    step({ is: "left" });
    step({ is: "stream" });
    events.forEach(send);
    return { step, send, wait };
  }

  test("come while a slow call is held, and stop while the upstream is silent", () => {
    const { send, wait } = streaming(BEFORE_CALL);
    for (let beat = 0; beat < 5; beat++) expect(wait(() => send(CALL_DELTA))).toEqual(["keepalive"]);
    wait();
    expect([wait(), wait()]).toEqual([[], []]);
    expect(wait(() => send(CALL_DELTA))).toEqual(["keepalive"]);
  });

  test("come while a mend waits for its reply, and while that reply is hidden", () => {
    const { step, send, wait } = streaming(BEFORE_CALL);
    step({ is: "stopped", how: "reset" });
    expect([wait(), wait()]).toEqual([["keepalive"], ["keepalive"]]);
    step({ is: "left" });
    step({ is: "stream" });
    TURN.slice(0, 4).forEach(send);
    const space = { ...TURN[4], delta: " " };
    expect([wait(() => send(space)), wait(() => send(space))]).toEqual([["keepalive"], ["keepalive"]]);
  });

  test("leave the numbers of the events after them as they were", () => {
    const events = numbered(TURN);
    const { send, wait } = streaming(events.slice(0, 3));
    wait();
    send(events[3]);
    expect(wait()).toEqual(["keepalive"]);
    expect(events.slice(4).map(send).join("")).toBe(sse(...events.slice(2)));
  });

  test("do not come while text flows, or before `response.created`", () => {
    const flowing = streaming(TURN.slice(0, 5));
    expect(flowing.wait(() => flowing.send(TURN[4]))).toEqual([TURN[4].type]);
    expect(streaming([]).wait()).toEqual([]);
  });
});
