/**
 * The benchmarks' upstream: An agent's events, at a pace and a size that the request sets. It does
 * far less than the simulator, so that it leaves the CPU to what is being measured.
 */
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { noise, prose, SHAPES } from "../support/prose.js";
import { clock } from "./load.js";
import { STREAMS } from "./shapes.js";

const ID = "resp_5f0c2a3e-8a51-4f0e-9d57-0b1c2d3e4f50";
const frame = (event) => `data: ${JSON.stringify({ ...event, id: ID, step: 1 })}\n\n`;
const done = (item) => frame({ type: "response.output_item.done", item });
const message = (words) =>
  done({ type: "message", id: "msg_1", role: "assistant", content: [{ type: "output_text", text: words }] });

/** When things happened here, by the name that the request gave. */
let times = {};
const note = (name, at = clock()) => {
  times[name] ??= [];
  times[name].push(at);
};

/** Lets the answers that wait go on. */
const releases = [];

/**
 * An answer to an agent, whose first delta leaves at once. It takes as long whether or not it streams.
 * Each delta waits for the one before, so that a late timer never puts two in one write.
 */
async function answer(response, { shape, events, every, waits }, streams) {
  const { opening, delta, closing, whole } = STREAMS[shape];
  response.setHeader("content-type", streams ? "text/event-stream" : "application/json");
  if (streams) response.write(opening);
  let text = "";
  for (let sent = 0; sent < events; sent++) {
    if (sent === 1 && waits) await new Promise((resolve) => releases.push(resolve));
    if (sent > 0) await sleep(every);
    const words = `${Math.round(clock() * 1000)} `;
    text += words;
    if (streams) response.write(delta(words, sent));
  }
  response.end(streams ? closing(text, events) : JSON.stringify(whole(text)));
}

/** An agent's request has its plan at the start, so that parsing its history adds to no proxy's time. */
const AGENT_PLAN = /"custom_inputs":(\{"mode":"answer".*?\}),"stream":(true|false)/;

const MODES = {
  /** Each delta says when it was sent. */
  async deltas(response, { events, every, shape = "sparse" }) {
    const { opening, delta, closing } = STREAMS[shape];
    response.write(opening);
    let whole = "";
    const start = performance.now() + Math.random() * (every ?? 0);
    for (let sent = 0; sent < events && !response.destroyed; sent++) {
      if (every) await sleep(start + sent * every - performance.now());
      const words = `${Math.round(clock() * 1000)} `;
      whole += words;
      if (!response.write(delta(words, sent))) await once(response, "drain");
    }
    response.end(closing(whole, events));
  },

  async legs(response, { legs, bytes }, history) {
    const leg = 1 + history.filter((item) => item.type === "task_continue_request").length;
    for (let written = 0; leg < legs && written < bytes; written += 2000) {
      response.write(message("x".repeat(Math.min(bytes, 2000))));
    }
    // Lets the gateway catch up, so that what is timed starts at the checkpoint.
    if (leg < legs && bytes > 10_000) await sleep(300);
    if (leg < legs) note("checkpoint");
    response.write(
      leg < legs ? done({ type: "task_continue_request", id: `continue_${leg}`, step: leg }) : message("end"),
    );
  },

  async prose(response, { shape, bytes, events, every, messages = 1, staysOpen }) {
    for (let sent = 0; sent < messages; sent++) {
      for (const event of SHAPES[shape](prose(bytes, sent * bytes), events)) {
        if (every) await sleep(every);
        if (!response.write(`data: ${JSON.stringify(event)}\n\n`)) await once(response, "drain");
      }
    }
    if (staysOpen) await once(response, "close");
  },

  /** One character past Latin-1 makes V8 hold all of a text in two bytes each. */
  async output(response, { bytes, wide, recap, asMessage }) {
    if (asMessage) return response.write(message((wide ? "€" : "") + noise(bytes)));
    const item = {
      type: "function_call_output",
      call_id: "call_1",
      output: (wide ? "€" : "") + noise(bytes),
    };
    response.write(done({ type: "function_call", call_id: "call_1", name: "query", arguments: "{}" }));
    await new Promise((resolve) => response.write(done(item), resolve));
    await sleep(1000);
    response.write(message("end"));
    if (recap) response.write(frame({ type: "response.completed", response: { output: [item] } }));
  },

  async silent(response) {
    response.write(message("I will be a while."));
    await once(response, "close");
  },

  /** A tool call whose output is the boundary that a steer waits for. */
  async tool(response) {
    response.write(done({ type: "function_call", call_id: "call_1", name: "query", arguments: "{}" }));
    await sleep(100);
    note("boundary");
    response.write(done({ type: "function_call_output", call_id: "call_1", output: "rows" }));
    await once(response, "close");
  },
};

const bodyOf = async (request) => Buffer.concat(await request.toArray());

const server = createServer({ keepAliveTimeout: 600_000 }, async (request, response) => {
  if (request.url === "/times") {
    response.end(JSON.stringify(times));
    times = {};
    return;
  }
  if (request.url === "/release") {
    for (const release of releases.splice(0)) release();
    return response.end();
  }
  if (request.url === "/files") {
    let bytes = 0;
    for await (const chunk of request) bytes += chunk.length;
    return response.end(String(bytes));
  }
  const body = await bodyOf(request);
  const arrivedAt = clock();
  const [, agentPlan, streams] = AGENT_PLAN.exec(body.toString("latin1", 0, 500)) ?? [];
  if (agentPlan) {
    const plan = JSON.parse(agentPlan);
    return body.length < plan.atLeast
      ? response.writeHead(418).end()
      : answer(response, plan, streams === "true");
  }
  const { input, custom_inputs: plan } = JSON.parse(body);
  if (plan.note) note(plan.note, arrivedAt);
  response.writeHead(200, { "content-type": "text/event-stream" });
  await MODES[plan.mode](response, plan, input);
  if (!response.writableEnded) response.end("data: [DONE]\n\n");
});
await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 8192 }), "listening");
console.log(JSON.stringify({ msg: "listening", url: `http://127.0.0.1:${server.address().port}` }));
