/** One replica's way to the shared store. Like Redis's, it has a connection each for commands, the lease and hints. */
import { GatewayError } from "../../dist/core/errors.js";
import { holdsContent } from "../chaos/task.js";
import { Pipe } from "./pipe.js";
import { below, oneIn, scheduler } from "./scheduler.js";

const REPLY_TIMEOUT = 3000;
const LONGEST_STRAGGLE = 200;
const UNAVAILABLE = new GatewayError({ code: "store_unavailable", message: "The store is unavailable." });

const isReadable = (value) =>
  typeof value === "string" || Buffer.isBuffer(value)
    ? holdsContent(value)
    : typeof value === "object" && value !== null && Object.values(value).some(isReadable);

export class StoreLink {
  /** While above 0, calls fail at once, and so do those in flight. */
  cut = 0;
  /** While above 0, calls get no answer until they time out. */
  silent = 0;
  /** While above 0, one call in four loses its request or its reply, and every hint is lost. */
  lossy = 0;

  constructor(replica, { store, storeActor, storeLatency, seals, leaks }) {
    this.latency = storeLatency;
    this.leaks = seals ? leaks : undefined;
    const connect = () => ({
      out: new Pipe(replica, storeActor, this),
      back: new Pipe(storeActor, replica, this),
    });
    const [commands, leases, hints] = [connect(), connect(), connect()];
    const remote = (part) =>
      Object.fromEntries(
        Object.getOwnPropertyNames(Object.getPrototypeOf(part)).map((name) => [
          name,
          /^(watch|listen)$/.test(name)
            ? (channel, listener) => this.#subscribe(hints, (tell) => part[name](channel, tell), listener)
            : (...args) => this.#call(name === "renew" ? leases : commands, part, name, args),
        ]),
      );
    const { runs, roster, joins, catalog } = store;
    this.store = {
      runs: remote(runs),
      roster: remote(roster),
      joins: remote(joins),
      catalog: remote(catalog),
      shared: true,
      async close() {},
    };
  }

  #call({ out, back }, part, name, args) {
    if (this.leaks && isReadable(args)) this.leaks.push("The store was sent readable content");
    if (this.cut > 0) return Promise.reject(UNAVAILABLE);
    return new Promise((resolve, reject) => {
      const apply = () => part[name](...args);
      const fail = () => reject(UNAVAILABLE);
      if (this.silent > 0) {
        scheduler.timer(REPLY_TIMEOUT, fail);
        if (oneIn(2)) out.send(apply);
      } else if (this.lossy > 0 && oneIn(4)) {
        const fate = below(4);
        // A request that its sender has given up on can still land, after newer ones.
        if (fate === 0) scheduler.at(scheduler.now + below(LONGEST_STRAGGLE), out.to, apply);
        out.send(() => {
          if (fate > 1) apply();
          back.send(fail);
        });
      } else {
        out.send(() => apply().then((result) => back.send(() => (this.cut > 0 ? fail() : resolve(result)))));
      }
    });
  }

  #subscribe({ out, back }, subscribe, listener) {
    let wanted = true;
    let unsubscribe;
    const hear = (message) => wanted && this.cut + this.silent + this.lossy === 0 && listener(message);
    out.send(() => {
      unsubscribe = subscribe((message) => back.send(() => hear(message)));
    });
    return () => {
      wanted = false;
      out.send(() => unsubscribe());
    };
  }
}
