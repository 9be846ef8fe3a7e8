/** Notes from when to when these replicas are "frozen" or "down", or have "no store" or "slow clients": for as long as `last` takes. */
export async function troubled(world, what, names, last) {
  const troubles = names.map((name) => ({ at: Date.now(), over: Infinity, name, what }));
  world.troubles.push(...troubles);
  await last();
  for (const trouble of troubles) trouble.over = Date.now();
}
