/** Starts one upstream of each kind, and one for each protocol that is held. */
import { PROTOCOLS } from "../protocols/protocols.js";
import { startAnthropic } from "./anthropic.js";
import { startDatabricks } from "./databricks.js";
import { startHolding } from "./holding.js";
import { startOpenai } from "./openai.js";

const UPSTREAMS = [
  ["databricks", "databricks", startDatabricks],
  ["anthropic", "anthropic", startAnthropic],
  ["openai", "openai", startOpenai],
  ...Object.entries(PROTOCOLS).map(([name, protocol]) => [
    name,
    protocol.KIND,
    (world, random) => startHolding(name, protocol, world, random),
  ]),
];

const FALLBACKS = new Set(
  Object.values(PROTOCOLS).flatMap(
    ({ FALLBACK }) => FALLBACK?.from.map((model) => `${model}=${FALLBACK.to}`) ?? [],
  ),
);

/** Fills `world.upstreams`, and resolves to the settings that name them to a gateway. */
export async function startEveryUpstream(world, random) {
  const settings = { THROUGHLINE_FALLBACKS: [...FALLBACKS].join() };
  for (const [name, kind, start] of UPSTREAMS) {
    world.upstreams[name] = await start(world, random);
    settings[`THROUGHLINE_UPSTREAM_${name.toUpperCase()}_URL`] = world.upstreams[name].url;
    settings[`THROUGHLINE_UPSTREAM_${name.toUpperCase()}_KIND`] = kind;
  }
  return settings;
}
