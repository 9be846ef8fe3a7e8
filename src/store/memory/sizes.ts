/** The memory that the in-process store's values take, on Node 20. `test/store/memory.test.ts` checks it. */

/** A run's objects, and its entries in the join index and in the operator's lists and index of ids. */
export const RUN_BYTES = 1984;
/** The objects of a conversation or a report. A report also keeps its run in those lists and that index. */
export const ROW_BYTES = 896;
/** A turn's place and id in its conversation. */
export const SLOT_BYTES = 192;
/** A write's place in its run's log, which stays when a later entry replaces that write. */
export const WRITE_BYTES = 12;
/** What V8 and the allocator keep for a buffer that has memory of its own. */
const BUFFER_BYTES = 384;

export function sizeOf(value: Buffer | string | undefined): number {
  if (value === undefined) return 0;
  return typeof value === "string" ? value.length : value.length + BUFFER_BYTES;
}

/** Node cuts small buffers out of shared slabs, and one that is kept keeps its whole slab alive. */
export function unshared(buffer: Buffer): Buffer {
  // The simulation, for speed, stores plain objects in place of sealed bytes.
  if (!Buffer.isBuffer(buffer) || buffer.length === buffer.buffer.byteLength) return buffer;
  const copy = Buffer.allocUnsafeSlow(buffer.length);
  buffer.copy(copy);
  return copy;
}
