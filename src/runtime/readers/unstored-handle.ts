import type { Header } from "../../core/log/format.ts";
import { type Delivery, type DeliveryEvent, nextDelivery } from "../../core/run/delivery.ts";
import type { DeliveryChange } from "../../store/delivery.ts";
import type { Reporter } from "../driver/reporter.ts";
import { RunHandle } from "./run-handle.ts";
import type { StoreRuntime } from "./store-runtime.ts";

/** The handle of an unstored run's only client. No retry can join that run, so its delivery state is only reported. */
export class UnstoredHandle extends RunHandle {
  constructor(
    runtime: StoreRuntime,
    header: Header,
    private readonly reporter: Reporter,
  ) {
    super(runtime, header);
  }

  override async changeDelivery(seen: Delivery | undefined, event: DeliveryEvent): Promise<DeliveryChange> {
    const next = nextDelivery(seen, event);
    if (next) this.reporter.noteDelivery(next);
    return next ? "changed" : "refused";
  }

  override async delivered(): Promise<void> {
    await this.markDelivered();
  }

  override tellDriver(): void {
    this.runtime.drivers.get(this.id)?.cancel("no_reader");
  }
}
