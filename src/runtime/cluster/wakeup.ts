/** Wakes one waiting loop. A ring while the loop is not waiting is remembered, so that no ring is lost. */
export class Wakeup {
  private rung = false;
  private wake?: () => void;

  ring(): void {
    if (this.wake) this.wake();
    else this.rung = true;
  }

  wait(atMost?: number): Promise<void> {
    if (this.rung) {
      this.rung = false;
      return Promise.resolve();
    }
    return new Promise((resolve) => {
      const timer = atMost === undefined ? undefined : setTimeout(() => this.wake?.(), atMost);
      this.wake = () => {
        clearTimeout(timer);
        this.wake = undefined;
        resolve();
      };
    });
  }
}
