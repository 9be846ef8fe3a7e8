import type { Socket } from "node:net";

let corked: Socket[] = [];

/**
 * Holds a socket's writes until every upstream that is ready has been read. Reads and writes take
 * a little less CPU each in a row than in turns.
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
