import type { Socket } from "node:net";

const shared = Buffer.allocUnsafeSlow(64 * 1024);

/**
 * A socket's `onread` option. Node would allocate 64 KB outside the heap for each read, shrink it and
 * free it later, all for a delta of 200 bytes. Copying those out of one buffer costs less.
 */
export const SHARED_READS = {
  buffer: shared,
  callback(this: Socket, length: number): boolean {
    const chunk = Buffer.allocUnsafe(length);
    shared.copy(chunk, 0, 0, length);
    return this.push(chunk);
  },
};
