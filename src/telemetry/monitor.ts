import type { Mark } from "../run/timeline.ts";
import type { Logger } from "./log.ts";

/** Turns what happens to runs into log lines. */
export class Monitor {
  constructor(readonly log: Logger) {}

  started(id: string, facts: { background: boolean; queued: boolean; durable: boolean }): void {
    this.log.info({ run: id, ...facts }, "run started");
  }

  marked(id: string, { kind, detail }: Mark, leg: number): void {
    this.log.info({ run: id, leg, detail }, kind === "ending" ? "run ended" : kind);
  }
}
