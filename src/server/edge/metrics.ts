/** An edge's admin port. An edge has no runs of its own, so the port serves metrics and no operator page. */
import type { RequestListener } from "node:http";
import { Counter, Gauge, Registry } from "prom-client";
import { labelsOf } from "../../telemetry/metrics.ts";

export class EdgeMetrics {
  readonly registry = new Registry();
  private readonly counters = {
    "re-attach": this.counter("throughline_edge_reattaches_total", "Times that a request lost its pool."),
    "gave up": this.counter("throughline_edge_give_ups_total", "Requests that did not get their pool back."),
  };

  constructor(upstreams: (string | undefined)[], requests: () => number) {
    // A series that first appears at 1 shows no increase, so its first event would raise no alert.
    for (const counter of Object.values(this.counters)) {
      for (const upstream of upstreams) counter.inc(labelsOf({ upstream }), 0);
    }
    const gauge: Gauge = new Gauge({
      name: "throughline_edge_requests",
      help: "Requests that this edge holds.",
      registers: [this.registry],
      collect: () => gauge.set(requests()),
    });
  }

  count(event: keyof EdgeMetrics["counters"], upstream: string | undefined): void {
    this.counters[event].inc(labelsOf({ upstream }));
  }

  readonly serve: RequestListener = async (request, response) => {
    const { registry } = this;
    if (!/^\/metrics\/*(\?|$)/.test(request.url ?? "")) {
      response.writeHead(404).end("An edge serves only /metrics. The operator page is the pool's.\n");
    } else response.writeHead(200, { "content-type": registry.contentType }).end(await registry.metrics());
  };

  private counter(name: string, help: string): Counter {
    return new Counter({ name, help, labelNames: ["upstream"], registers: [this.registry] });
  }
}
