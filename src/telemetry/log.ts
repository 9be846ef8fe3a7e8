import { type DestinationStream, type Logger, pino } from "pino";

export type { Logger };

/** A write is a system call on another thread, so the lines of this many milliseconds share one. */
const GATHER_FOR = 50;

/** JSON lines on standard output. They name runs by id and never hold a credential, prompt or answer. */
export function createLogger(level: string, destination = standardOutput()): Logger {
  return pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: describeError },
    },
    destination,
  );
}

/** Gathers lines into few writes. A line that follows a quiet spell is written at once. */
function standardOutput(): DestinationStream {
  const destination = pino.destination({ sync: false });
  let lines = "";
  let timer: NodeJS.Timeout | undefined;
  const flush = () => {
    timer = lines === "" ? undefined : setTimeout(flush, GATHER_FOR).unref();
    if (timer) destination.write(lines);
    lines = "";
  };
  // This runs after pino's own flush. A write that is not synchronous would lose what a pipe cannot take at once.
  process.on("exit", () => lines && pino.destination({ sync: true }).write(lines));
  return {
    write(line) {
      lines += line;
      if (!timer) flush();
    },
  };
}

/** An error's message can quote a prompt or a credential, so only its type, code and stack are logged. */
function describeError(error: unknown) {
  if (!(error instanceof Error)) return { type: typeof error };
  const at = error.stack
    ?.split(error.message)
    .at(-1)
    ?.match(/(?<=^\s+at ).*/gm);
  return { type: error.name, code: (error as NodeJS.ErrnoException).code, at };
}
