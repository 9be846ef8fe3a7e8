/** Stands in for `undici`. */
import { Readable } from "node:stream";
import { Connection, errorOf, network, serverAt } from "../network.js";
import { below, scheduler } from "../scheduler.js";

const signed = (request) => ({
  ...request,
  headers: { ...request.headers, "x-replica": scheduler.actor.name },
});

export class EnvHttpProxyAgent {
  dispatch(request, handler) {
    let connection;
    let aborted = false;
    const controller = {
      abort() {
        aborted = true;
        connection?.abort();
      },
      pause() {},
      resume() {},
    };
    // Connecting takes time, in which the process may be stalled.
    scheduler.at(scheduler.now + below(2 * network.latency + 1), scheduler.actor, () => {
      handler.onRequestStart(controller);
      if (aborted) return;
      connection = new Connection(serverAt(request.origin), signed(request), {
        onHead: (status, headers) => handler.onResponseStart(controller, status, headers),
        onData: (bytes) => handler.onResponseData(controller, bytes),
        onClose: (code) =>
          code ? handler.onResponseError(controller, errorOf(code)) : handler.onResponseEnd(controller),
      });
    });
  }

  request({ signal, ...request }) {
    return new Promise((resolve, reject) => {
      const body = new Readable({ read() {} }).on("error", () => {});
      body.text = async () => Buffer.concat(await body.toArray()).toString();
      const fail = (code) => {
        reject(errorOf(code));
        body.destroy(errorOf(code));
      };
      const connection = new Connection(serverAt(request.origin), signed(request), {
        onHead: (statusCode, headers) => resolve({ statusCode, headers, body }),
        onData: (bytes) => body.push(bytes),
        onClose: (code) => (code ? fail(code) : body.push(null)),
      });
      const abort = () => {
        connection.abort();
        fail("UND_ERR_ABORTED");
      };
      if (signal instanceof AbortSignal) signal.addEventListener("abort", abort);
      else signal?.once("abort", abort);
    });
  }

  async destroy() {}
}
