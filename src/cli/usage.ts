/** A mistake on the command line. Only its message is printed, with no stack. */
export class UsageError extends Error {}
