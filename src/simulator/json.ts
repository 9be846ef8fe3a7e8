/** Loose JSON. The simulators have their own types for it, since they import nothing from the gateway. */

export type Fields = Record<string, unknown>;
export type WireEvent = Fields & { type: string };

export const isFields = (value: unknown): value is Fields =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** The objects in a list. Anything but a list has none. */
export const objectsIn = (value: unknown): Fields[] => (Array.isArray(value) ? value.filter(isFields) : []);
