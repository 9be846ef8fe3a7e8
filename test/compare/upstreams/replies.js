/**
 * Sends a reply whose work ends with its connection. A reply is `{ steps, whole, input }` and two ways to
 * fail. A step is `{ at, event, tokens }`, and may lack any of the three.
 */

export const DONE = "[DONE]";

export function sendJson(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

export function openStream(response) {
  if (response.headersSent) return response;
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  return response;
}

export function sendEvent(response, event) {
  const name = event.type ? `event: ${event.type}\n` : "";
  openStream(response).write(`${name}data: ${event === DONE ? DONE : JSON.stringify(event)}\n\n`);
}

/** Returns whether the request met a fault before the model began. */
export async function failsAtOnce(reply, response, streams, fault) {
  const at = reply.isFollowUp ? "follow-up headers" : "headers";
  await fault.pace(at);
  const error = await fault.errorAt(at);
  if (!error) return fault.breaks(at, response, () => endEarly(reply, response, streams));
  sendJson(response, ...reply.refusal(error));
  return true;
}

/** A request that does not stream goes through the same steps unseen, and so meets the same faults. */
export async function sendReply(reply, response, streams, fault, leg) {
  leg.input = reply.input;
  for (const { at, event, tokens = 0 } of reply.steps) {
    await fault.pace(at, tokens);
    if (response.destroyed) return;
    leg.finished ||= at === "ending";
    const error = await fault.errorAt(at);
    if (error && !streams) return sendJson(response, ...reply.refusal(error, at));
    if (error) {
      for (const failure of reply.failure(error)) sendEvent(response, failure);
      break;
    }
    if (await fault.breaks(at, response, () => endEarly(reply, response, streams))) return;
    leg.output += tokens;
    if (streams && event) sendEvent(response, event);
  }
  if (streams) response.end();
  else sendJson(response, 200, reply.whole);
}

function endEarly({ whole }, response, streams) {
  if (streams) return openStream(response).end();
  const text = JSON.stringify(whole);
  response.writeHead(200, { "content-type": "application/json" }).end(text.slice(0, text.length / 2));
}
