/** Whole gateways, each an actor, and what they log. */

import { Room } from "../../dist/cluster/room.js";
import { startGateway } from "../../dist/gateway.js";
import { MARKER } from "../chaos/task.js";
import { disconnect } from "./network.js";
import { Actor, scheduler, within } from "./scheduler.js";
import { StoreLink } from "./store-link.js";

const ROOM_BYTES = 2 ** 30;

function loggerOf(world, from) {
  const at = (level) => (fields, msg) => {
    const line = typeof fields === "string" ? { msg: fields } : { msg, ...fields };
    if (JSON.stringify(line).includes(MARKER)) world.leaks.push(`A log line holds content: ${line.msg}`);
    world.logs.push(Object.assign(line, { level, from, at: Date.now() }));
  };
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

export async function launch(world, slot) {
  const actor = new Actor(`replica${world.launched++}`);
  const link = new StoreLink(actor, world);
  const parts = { store: link.store, log: loggerOf(world, actor.name), room: new Room(ROOM_BYTES) };
  const gateway = await within(actor, () => startGateway(world.config, parts));
  world.replicas[slot] = { actor, link, gateway };
}

function exit(actor) {
  actor.dead = true;
  disconnect(actor);
}

export function kill({ actor }) {
  actor.killed = true;
  exit(actor);
}

/** What SIGTERM does. */
export function terminate({ actor, gateway }) {
  scheduler.at(scheduler.now, actor, () => gateway.stop().then(() => exit(actor)));
}
