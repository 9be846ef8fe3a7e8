import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { RunStorage } from "../../src/runtime/driver/run-storage.ts";
import { WriteBeat } from "../../src/runtime/driver/write-beat.ts";
import { Keyring } from "../../src/store/keyring.ts";
import { Records } from "../../src/store/records.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { openaiRun } from "../support/whole-run.ts";

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

const DELTA = { is: "frame", data: '{"type":"response.output_text.delta","item_id":"m","delta":"word "}' };

test("deltas that are stored first do not wait behind a timed write that hangs", async () => {
  const core = new Core(openaiRun({ input: "Q", stream: true }));
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  for (const input of [{ is: "prepared", replica: "a" }, { is: "left" }, { is: "stream" }, DELTA])
    core.step(input);
  const { run, recorder, spec, config, protocol } = core;
  const append = vi.fn(() => new Promise(() => {}));
  const replica = { store: { runs: { append } }, retry: (call) => call() };
  const assignment = {
    header: { spec, join: {} },
    api: { protocol },
    fence: { epoch: 1 },
    records: new Records(new Keyring(), spec.id),
    replay: { length: 0, bytes: 0 },
    arrival: "created",
  };
  const owner = { run, bytesHeld: 0, carryOut() {} };
  const { writer } = new RunStorage(
    { replica, config, writeBeat: new WriteBeat() },
    assignment,
    recorder,
    owner,
  );
  const sent = [];
  writer.followers.add({ receive: ({ frames }) => sent.push(...frames.parts) });

  recorder.tell({ type: "noted", scope: "run", notes: { queued: false } });
  writer.commit();
  await vi.advanceTimersByTimeAsync(500);
  expect(append).toHaveBeenCalledOnce();
  run.step(DELTA, Date.now());
  writer.commit();
  await vi.advanceTimersByTimeAsync(300);
  expect(sent).toEqual([expect.stringContaining("word ")]);
});
