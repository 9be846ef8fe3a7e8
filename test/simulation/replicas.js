/** Whole gateways, each an actor, and what they log. */

import { MemoryBudget } from "../../dist/runtime/cluster/memory-budget.js";
import { startGateway } from "../../dist/server/gateway.js";
import { holdsContent } from "../chaos/task.js";
import { disconnect, serverAt } from "./network.js";
import { Actor, scheduler, within } from "./scheduler.js";
import { StoreLink } from "./store-link.js";

const ROOM_BYTES = 2 ** 30;

export function loggerOf(world, from) {
  const at = (level) => (fields, msg) => {
    const line = typeof fields === "string" ? { msg: fields } : { msg, ...fields };
    if (holdsContent(JSON.stringify(line))) world.leaks.push(`A log line holds content: ${line.msg}`);
    world.logs.push(Object.assign(line, { level, from, at: Date.now() }));
  };
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** Notes which run a named request was given, or that it was turned away, since the headers of a reply that is cut off never arrive. */
function witness(world, { name: from }, { headers }, response) {
  const { "x-turn": turn, "x-request-id": request } = headers;
  if (!turn) return;
  const writeHead = response.writeHead.bind(response);
  response.writeHead = (status, ...rest) => {
    if (status === 503) world.given.push({ at: Date.now(), from, turn, turnedAway: true });
    return writeHead(status, ...rest);
  };
  const setHeader = response.setHeader.bind(response);
  response.setHeader = (name, run) => {
    if (name !== "x-throughline-response-id") return setHeader(name, run);
    queueMicrotask(() => {
      const durable = response.getHeader("x-throughline-durable") !== "false";
      world.given.push({ at: Date.now(), from, turn, request, run, durable });
    });
    return setHeader(name, run);
  };
}

export async function launch(world, slot) {
  const actor = new Actor(`replica${world.launched++}`);
  const link = new StoreLink(actor, world);
  const parts = {
    store: link.store,
    log: loggerOf(world, actor.name),
    memoryBudget: new MemoryBudget(ROOM_BYTES),
  };
  const gateway = await within(actor, () => startGateway(world.config, parts));
  serverAt(gateway.url).prependListener("request", (...exchange) => witness(world, actor, ...exchange));
  world.replicas[slot] = { actor, link, gateway, name: actor.name, url: gateway.url };
}

/** Notes the exit now, since the world may end before it is over. Returns what completes it. */
function beginExit(world, actor) {
  const exit = { at: Date.now(), over: Infinity, name: actor.name };
  world.exits.push(exit);
  return () => {
    exit.over = Date.now();
    actor.dead = true;
    disconnect(actor);
  };
}

export function kill(world, { actor }) {
  actor.killed = true;
  beginExit(world, actor)();
}

/** What SIGTERM does. */
export function terminate(world, { actor, gateway }) {
  const complete = beginExit(world, actor);
  scheduler.at(scheduler.now, actor, () => gateway.stop().then(complete));
}
