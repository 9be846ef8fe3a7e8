/** A switch is one setting of a simulator: an option in a test, and a flag of `throughline simulate`. */

export interface Switch<T> {
  fallback: T;
  options?: readonly T[];
  about: string;
}

/** The first option is the default. */
export const pick = <const T extends string>(options: readonly [T, ...T[]], about: string): Switch<T> => ({
  fallback: options[0],
  options,
  about,
});
export const amount = (fallback: number, about: string): Switch<number> => ({ fallback, about });
export const whether = (fallback: boolean, about: string): Switch<boolean> => ({
  fallback,
  options: [true, false],
  about,
});

export type ValuesOf<Table> = { [K in keyof Table]: Table[K] extends Switch<infer T> ? T : never };

export function defaultsOf<Table extends Record<string, Switch<unknown>>>(table: Table): ValuesOf<Table> {
  const entries = Object.entries(table).map(([name, { fallback }]) => [name, fallback]);
  return Object.fromEntries(entries) as ValuesOf<Table>;
}
