/** Stands in for `undici`. */
import { Connection, errorOf, network, serverAt } from "../network.js";
import { below, scheduler } from "../scheduler.js";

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
      const signed = { ...request, headers: { ...request.headers, "x-replica": scheduler.actor.name } };
      connection = new Connection(serverAt(request.origin), signed, {
        onHead: (status, headers) => handler.onResponseStart(controller, status, headers),
        onData: (bytes) => handler.onResponseData(controller, bytes),
        onClose: (code) =>
          code ? handler.onResponseError(controller, errorOf(code)) : handler.onResponseEnd(controller),
      });
    });
  }

  request(request) {
    return new Promise((resolve, reject) => {
      let text = "";
      const reply = { body: { text: async () => text } };
      new Connection(serverAt(request.origin), request, {
        onHead: (statusCode, headers) => Object.assign(reply, { statusCode, headers }),
        onData: (more) => {
          text += more;
        },
        onClose: (code) => (code ? reject(errorOf(code)) : resolve(reply)),
      });
    });
  }

  async destroy() {}
}
