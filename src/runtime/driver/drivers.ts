/** This replica's drivers, and its readers. A reader may be waiting for a run that is driven elsewhere. */
import { GatewayError } from "../../core/errors.ts";
import type { Fence } from "../../store/store.ts";
import type { Driven } from "../cluster/takeovers.ts";
import type { Assignment } from "./assignment.ts";
import { Driver } from "./driver.ts";
import type { Follower } from "./log-writer.ts";
import type { DriverParts } from "./parts.ts";

const RESTARTING = new GatewayError({ code: "gateway_restarting", message: "The gateway is restarting." });

export class Drivers implements Driven {
  readonly readers = new Map<string, Set<Follower>>();
  readonly arriving = new Set<string>();
  private readonly drivers = new Map<string, Driver>();
  private drainIsOver = false;

  constructor(
    private readonly parts: DriverParts,
    private readonly onStart: (assignment: Assignment) => void,
  ) {}

  get size(): number {
    return this.drivers.size;
  }

  get(id: string): Driver | undefined {
    return this.drivers.get(id);
  }

  all(): Driver[] {
    return [...this.drivers.values()];
  }

  ids(): string[] {
    return [...this.drivers.keys()];
  }

  fenceOf(id: string): Fence | undefined {
    return this.get(id)?.assignment.fence;
  }

  start(assignment: Assignment): Driver {
    const { id } = assignment.header.spec;
    const driver = new Driver(this.parts, assignment);
    this.get(id)?.stop();
    this.drivers.set(id, driver);
    for (const reader of this.readers.get(id) ?? []) reader.wake();
    this.onStart(assignment);
    const driven = driver.drive(assignment.awaited || this.readers.has(id)).finally(() => {
      if (this.get(id) === driver) this.drivers.delete(id);
      if (driver.writer.kept) for (const reader of this.readers.get(id) ?? []) reader.keep(driver.writer);
      if (driver.drainIsOver && driver.ownership === "handed_over") this.dismiss(id);
    });
    this.parts.replica.inBackground(driven);
    if (this.drainIsOver) driver.endDrain();
    return driver;
  }

  /** Call the returned function when the reader leaves. */
  addReader(id: string, reader: Follower): () => void {
    const readers = this.readers.get(id) ?? new Set();
    this.readers.set(id, readers.add(reader));
    this.get(id)?.setHasReader(true);
    // A connection that was kept alive can still bring a request.
    if (this.drainIsOver && !this.get(id)) reader.dismiss(RESTARTING);
    return () => {
      readers.delete(reader);
      if (readers.size > 0) return;
      this.readers.delete(id);
      this.get(id)?.setHasReader(false);
    };
  }

  /** Has each driver check whether it should hand its run over now. */
  drain(): void {
    for (const driver of this.all()) driver.carryOut();
  }

  /** The time for draining is up: hands over or fails every run, and dismisses the readers. */
  endDrain(): void {
    this.drainIsOver = true;
    for (const driver of this.all()) driver.endDrain();
    for (const id of this.readers.keys()) if (!this.get(id)) this.dismiss(id);
  }

  stop(): void {
    for (const driver of this.all()) driver.stop();
    for (const id of this.readers.keys()) this.dismiss(id);
  }

  private dismiss(id: string): void {
    for (const reader of this.readers.get(id) ?? []) reader.dismiss(RESTARTING);
  }
}
