/** A mistake on the command line. It is shown as it is, with no stack. */
export class UsageError extends Error {}
