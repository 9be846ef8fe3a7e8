/**
 * Puts off handling each read until the event loop has read every socket that is ready. That takes less CPU
 * than reading and writing by turns. One `setImmediate` serves all the reads, which saves more.
 */
export class ReadQueue {
  private due: (() => void)[] = [];

  add(task: () => void): void {
    if (this.due.push(task) === 1) setImmediate(() => this.run());
  }

  private run(): void {
    const { due } = this;
    this.due = [];
    for (const task of due) task();
  }
}
