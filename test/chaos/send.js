/** One HTTP request, and the record of all that came back. */
import { Agent, request } from "node:http";

export const agent = new Agent({ keepAlive: true });
/** Longer than the gateway waits out an outage, since a run can meet a new one at each of its tries. */
export const GIVE_UP_AFTER = 360_000;

/**
 * Never throws: a connection that breaks, like a `server` that is missing, is an answer that is not `whole`.
 * A client that `leaves` closes a stream at its first event, and one with little `patience` whatever has come.
 */
export function send(server, { method, path, body, headers, onId, leaves, patience, fresh }) {
  const answer = { events: [], dones: 0, text: "", whole: false };
  if (!server) return Promise.resolve(answer);
  return new Promise((resolve) => {
    const timer = patience && setTimeout(() => outgoing.destroy(), patience);
    const end = (whole) => {
      clearTimeout(timer);
      resolve(Object.assign(answer, { whole, endedAt: Date.now() }));
    };
    const options = { method, agent: fresh ? false : agent, timeout: GIVE_UP_AFTER, headers };
    const outgoing = request(server.url + path, options, (response) => {
      const streams = response.headers["content-type"]?.startsWith("text/event-stream");
      const id = response.headers["x-throughline-response-id"];
      answer.status = response.statusCode;
      answer.location = response.headers.location;
      if (response.statusCode === 200 && id) onId?.(id);
      response.setEncoding("utf8").on("data", (chunk) => {
        const frames = streams ? (answer.text + chunk).split("\n\n") : [answer.text + chunk];
        answer.text = frames.pop();
        for (const frame of frames) record(answer, frame);
        if (!leaves || answer.events.length === 0) return;
        answer.leftAt ??= Date.now();
        outgoing.destroy();
      });
      response.on("error", () => {}).on("close", () => end(response.complete));
    });
    outgoing.on("timeout", () => {
      answer.timedOut = true;
      outgoing.destroy();
    });
    outgoing.on("error", () => answer.status ?? end(false));
    outgoing.end(typeof body === "object" ? JSON.stringify(body) : body);
  });
}

function record(answer, frame) {
  const lines = frame.split("\n").filter((line) => !/^(:|$|id: \d+$|event: [\w.]+$)/.test(line));
  if (lines.length === 0) return;
  const data = lines.length === 1 && /^data: (.*)$/s.exec(lines[0])?.[1];
  if (data === "[DONE]") answer.dones++;
  else if (data && isJson(data)) answer.events.push({ at: Date.now(), data });
  else answer.garbled = frame;
}

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}
