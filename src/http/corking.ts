import type { Socket } from "node:net";

let corked: Socket[] = [];

/**
 * Holds a socket's writes until every upstream that is ready has been read. A write to the kernel
 * empties the processor's caches, so reads and writes are cheaper each in a row than in turns.
 */
export function corkForThisTurn(socket: Socket): void {
  if (socket.writableCorked > 0) return;
  socket.cork();
  if (corked.push(socket) === 1) setImmediate(uncorkAll);
}

function uncorkAll(): void {
  const sockets = corked;
  corked = [];
  for (const socket of sockets) socket.uncork();
}
