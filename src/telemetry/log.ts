import { type DestinationStream, type Logger, pino } from "pino";

export type { Logger };

/** JSON lines on standard output. They name runs by id and never hold a credential, prompt or answer. */
export function createLogger(level: string, destination?: DestinationStream): Logger {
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

/** An error's message can quote a prompt or a credential, so only its type, code and stack are logged. */
function describeError(error: unknown) {
  if (!(error instanceof Error)) return { type: typeof error };
  const at = error.stack
    ?.split(error.message)
    .at(-1)
    ?.match(/(?<=^\s+at ).*/gm);
  return { type: error.name, code: (error as NodeJS.ErrnoException).code, at };
}
