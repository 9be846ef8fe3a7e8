/** The state of the replicas and the store, and warnings that the list may be incomplete. */
import type { ReplicaRow, RunList } from "../replies.ts";
import type { Feed } from "./api.ts";
import { byId, type Child, element, update } from "./draw.ts";
import { counted, duration, number } from "./words.ts";

const TONES: Record<ReplicaRow["state"], string> = {
  serving: "up",
  draining: "draining",
  stopped: "stopped",
  lapsed: "down",
};

export function drawFleet({ data, stale }: Feed<RunList>) {
  const chip = (tone: string, ...content: Child[]) => element("li", stale ? "unknown" : tone, ...content);
  if (!data) return update(byId("fleet"), []);
  const { store, replicas } = data;
  update(byId("fleet"), [
    chip(
      store.up ? "up" : "down",
      store.up ? `${store.kind} store` : `${store.kind} is ${replicas ? "full or faltering" : "away"}`,
    ),
    ...(replicas ?? []).map(({ id, alive, state, runs }) =>
      chip(
        TONES[state],
        element("code", {}, id),
        state !== "serving" && ` · ${state}`,
        alive && ` · ${number(runs)} live`,
      ),
    ),
  ]);
}

export function drawNotices({ data, error, stale, age }: Feed<RunList>): void {
  const alarm = (...content: Child[]) => element("p", "alarm", ...content);
  const caution = (...content: Child[]) => element("p", "caution", ...content);
  // The age changes every second, which a screen reader should not keep announcing.
  const old = data && element("span", { ariaLive: "off" }, ` What you see is ${duration(age)} old.`);
  const { earlier = 0, unsearchable = 0, onlyHere = 0 } = data?.uncounted ?? {};
  const unreadable = data?.runs.some((run) => "unreadable" in run && run.unreadable === "secret_mismatch");
  document.body.classList.toggle("stale", stale);
  update(byId("notices"), [
    stale && alarm(error?.message ?? "The gateway does not answer.", old),
    data?.counts === null &&
      alarm(
        `Redis is away, so this page cannot know which runs there are. It lists only what replica ${data.replica} holds in memory. Do not restart replicas: they have the only current copy.`,
      ),
    data?.counts &&
      !data.store.up &&
      alarm(
        "Redis answers, but is full or not renewing this replica's lease. New runs may be missing, and live ones further on than they look.",
      ),
    data?.counts &&
      onlyHere > 0 &&
      alarm(
        `Redis has lost track of ${counted(onlyHere, "run")} that this replica drives. The counts may leave out such runs, here and on other replicas.`,
      ),
    ...(data?.replicas ?? []).map(
      ({ id, runsInMemory }) =>
        runsInMemory > 0 &&
        caution(
          `Replica ${id} keeps ${counted(runsInMemory, "run")} in its own memory, because Redis was away or lost writes. `,
          id === data?.replica
            ? "That replica answered, so this page lists and counts such runs. The other replicas' pages do not."
            : "Only that replica's page lists, counts and finds such runs.",
        ),
    ),
    (unsearchable > 0 || unreadable) &&
      caution(
        `This replica lacks the secret or the upstream of ${unsearchable > 0 ? counted(unsearchable, "run") : "some runs"}, so filters by upstream and endpoint cannot find them. Compare its THROUGHLINE_SECRET and upstreams with the other replicas'.`,
      ),
    earlier > 0 &&
      caution(
        "An earlier release stored runs that these lists and counts may leave out. Any of them opens by its id. ",
        element("a", { href: "?status=earlier" }, `List its newest ${number(earlier)}`),
      ),
  ]);
}
