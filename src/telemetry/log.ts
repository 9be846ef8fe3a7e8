import { type DestinationStream, type Logger, pino } from "pino";

export type { Logger };

/** Lines that follow a write this closely share the next. Each write costs about as much as three deltas. */
const GATHER_FOR = 50;

/** JSON lines on standard output. They name runs by id and never hold a credential, prompt or answer. */
export function createLogger(
  level: string,
  destination = gathering(pino.destination({ sync: false })),
): Logger {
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

/** A line that follows a quiet spell is written at once. What is left is written when the process exits. */
export function gathering(destination: DestinationStream): DestinationStream {
  let lines = "";
  let timer: NodeJS.Timeout | undefined;
  const flush = () => {
    timer = lines === "" ? undefined : setTimeout(flush, GATHER_FOR).unref();
    if (timer) destination.write(lines);
    lines = "";
  };
  process.prependListener("exit", flush);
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
