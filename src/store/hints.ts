/** Listeners by channel. `onFirst` and `onLast` let a store subscribe only to channels that have a listener. */
export class Hints {
  private readonly listeners = new Map<string, Set<(message: string) => void>>();

  constructor(
    private readonly onFirst: (channel: string) => void = () => {},
    private readonly onLast: (channel: string) => void = () => {},
  ) {}

  channels(): string[] {
    return [...this.listeners.keys()];
  }

  listen(channel: string, listener: (message: string) => void): () => void {
    const listeners = this.listeners.get(channel) ?? new Set();
    this.listeners.set(channel, listeners.add(listener));
    if (listeners.size === 1) this.onFirst(channel);
    return () => {
      if (!listeners.delete(listener) || listeners.size > 0) return;
      this.listeners.delete(channel);
      this.onLast(channel);
    };
  }

  notify(channel: string, message = ""): void {
    for (const listener of this.listeners.get(channel) ?? []) listener(message);
  }
}
