/**
 * A stand-in for Responses upstreams that keep the work and resume by cursor. It shares no protocol logic
 * with the gateway.
 */
import type { IncomingMessage, ServerResponse } from "node:http";
import { text as readText } from "node:stream/consumers";
import { type Address, parseBody, type Serving, startServing } from "../serving.ts";
import { type Fault, type Received, Reply } from "./reply.ts";
import { Refusal } from "./request.ts";
import { Routes } from "./routes.ts";
import { type Switches, settle } from "./switches.ts";
import type { BeforeEvent, SimulatedResponse } from "./work.ts";

export { ANSWER } from "./script.ts";

export interface BackgroundSimulatorOptions extends Partial<Switches>, Address {
  /** False leaves `requests` empty, for a process that runs for long. */
  keepsRequests?: boolean;
  /** Asked about every request, which `index` counts from 0. */
  fault?(request: Received, index: number): Fault | undefined | Promise<Fault | undefined>;
  /** Awaited before each event enters a response's log, so that a test can hold the work there. */
  beforeEvent?: BeforeEvent;
}

export interface BackgroundSimulator extends Serving {
  requests: Received[];
  /** One for each create that was accepted. */
  responses: SimulatedResponse[];
}

export async function startBackgroundSimulator(
  options: BackgroundSimulatorOptions = {},
): Promise<BackgroundSimulator> {
  const routes = new Routes(settle(options), options.beforeEvent);
  const requests: Received[] = [];
  let count = 0;

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const text = await readText(request);
    const { method = "", url: path = "", headers } = request;
    const received = { method, path, headers, text, body: parseBody(text), status: 0, sent: Buffer.alloc(0) };
    if (options.keepsRequests !== false) requests.push(received);
    const reply = new Reply(response, received);
    const fault = await options.fault?.(received, count++);
    if (fault && "status" in fault) {
      const { status, message = "The API said no.", code } = fault;
      return reply.refuse(new Refusal(status, message, null, code), fault.headers);
    }
    reply.cut = fault;
    try {
      await routes.serve(received, reply);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      await reply.refuse(error);
    }
  }

  const { url, close } = await startServing(options, serve);
  return {
    url,
    requests,
    responses: routes.responses,
    close() {
      routes.stop();
      return close();
    },
  };
}
