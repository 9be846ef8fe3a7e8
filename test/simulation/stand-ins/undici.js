/** Stands in for `undici`. */
import { Connection, network } from "../network.js";
import { below, scheduler } from "../scheduler.js";

const errorOf = (code) => Object.assign(new Error(code), { code });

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
      if (!network.servers.get(request.origin).listening)
        return handler.onResponseError(controller, errorOf("ECONNREFUSED"));
      handler.onRequestStart(controller);
      if (aborted) return;
      connection = new Connection(request.origin, request, {
        onHead: (status, headers) => handler.onResponseStart(controller, status, headers),
        onData: (text) => handler.onResponseData(controller, Buffer.from(text)),
        onClose: (code) =>
          code ? handler.onResponseError(controller, errorOf(code)) : handler.onResponseEnd(controller),
      });
    });
  }

  request(request) {
    return new Promise((resolve, reject) => {
      let text = "";
      const reply = { body: { text: async () => text } };
      new Connection(request.origin, request, {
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
