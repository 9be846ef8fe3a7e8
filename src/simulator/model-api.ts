/** Serves a model vendor's API: records each request, applies a test's fault, and sends refusals. */
import type { IncomingHttpHeaders } from "node:http";
import { buffer } from "node:stream/consumers";
import type { Fields } from "./json.ts";
import { type Cut, type Received, Reply } from "./reply.ts";
import { type Address, parseBody, startServing } from "./serving.ts";

/** Thrown to answer a request with an error. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly param: string | null = null,
    readonly code: string | null = null,
  ) {
    super(message);
  }
}

/** Refuses a request. OpenAI's errors have a `code`, and Anthropic's a `type`. */
type StatusFault = {
  status: number;
  code?: string;
  type?: string;
  message?: string;
  headers?: Record<string, string>;
};

/** Every API can be cut or made to refuse. `Own` are the faults that one protocol adds. */
type Fault<Own> = Cut | StatusFault | Own | undefined;

export interface ModelApiOptions<Own = never> extends Address {
  /** False leaves `requests` empty, for a process that runs for long. */
  keepsRequests?: boolean;
  /** Chooses the fault for a request. `index` counts the calls from 0. */
  fault?(request: Received, index: number): Fault<Own> | Promise<Fault<Own>>;
}

interface ModelApi<Own> {
  /** The headers of one reply, such as its request id. */
  headers(): Record<string, string>;
  errorBody(refusal: Refusal, reply: Reply): Fields;
  /** Which requests `fault` is asked about. By default, all. */
  takesFault?(request: Received): boolean;
  serve(request: Received, reply: Reply, fault: Partial<Own>): Promise<void>;
}

export async function startModelApi<Own extends object>(options: ModelApiOptions<Own>, api: ModelApi<Own>) {
  const requests: Received[] = [];
  let count = 0;
  const serving = await startServing(options, async (request, response) => {
    const text = (await buffer(request)).toString();
    const { method = "", url: path = "", headers } = request;
    const received = { method, path, headers, text, body: parseBody(text), status: 0, sent: Buffer.alloc(0) };
    if (options.keepsRequests !== false) requests.push(received);
    const fault = api.takesFault?.(received) === false ? undefined : await options.fault?.(received, count++);
    const reply = new Reply(response, received, api.headers());
    if (fault && "status" in fault) {
      const { status, message = "The API said no.", code, type } = fault;
      const refusal = new Refusal(status, message, null, code ?? type);
      return reply.json(api.errorBody(refusal, reply), status, fault.headers);
    }
    if (fault && ("cutAt" in fault || "cutAfter" in fault)) reply.cut = fault;
    try {
      await api.serve(received, reply, (fault ?? {}) as Partial<Own>);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      await reply.json(api.errorBody(error, reply), error.status);
    }
  });
  return { ...serving, requests };
}

/** Any key will do, in the vendor's own header or as a bearer token. */
export function hasKey(headers: IncomingHttpHeaders, keyHeader: string): boolean {
  return Boolean(headers[keyHeader]) || /^Bearer \S/i.test(headers.authorization ?? "");
}
