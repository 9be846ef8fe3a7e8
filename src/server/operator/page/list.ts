/** The filters and the rows. While the pointer or the focus is on the rows, they keep their places and only their text changes. */
import type { Counts, HeldRow, RunList } from "../replies.ts";
import { filter, selectedId } from "./address.ts";
import type { Feed } from "./api.ts";
import { badge, byId, type Child, element, update } from "./draw.ts";
import { titleOf } from "./figures.ts";
import { clock, counted, duration, number, targetOf, whyEnded } from "./words.ts";

const STATUSES = ["", "live", "failed", "cancelled", "incomplete", "completed"];
const MOST_HELD = 100;

const rows = byId("runs");
const fields = byId<HTMLFormElement>("filters").elements;
const upstreamField = fields.namedItem("upstream") as HTMLSelectElement;
const endpointField = fields.namedItem("endpoint") as HTMLInputElement;

const rowsById = () => new Map([...rows.querySelectorAll("li")].map((row) => [row.dataset.id ?? "", row]));

export const shownIds = () => [...rowsById().keys()].slice(0, MOST_HELD);

/** A touch screen cannot tell where the next tap will land, so its rows always count as aimed at. */
const isAimedAt = () => rows.matches(":hover, :focus-within") || matchMedia("(hover: none)").matches;

export function focusRow(id: string | undefined): void {
  rowsById()
    .get(id ?? "")
    ?.querySelector("a")
    ?.focus();
}

/** The rows are one stop for Tab, so that the selected run is the next. These keys move among the rows. */
export function moveAmongRows(event: KeyboardEvent): void {
  const ids = [...rowsById().keys()];
  const at = ids.indexOf(focusedId() ?? "");
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: ids.length - 1 }[event.key];
  if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  focusRow(ids[to]);
}

const focusedId = () => document.activeElement?.closest<HTMLElement>("#runs li")?.dataset.id;

export function fillFilters(): void {
  const { upstream = "", endpoint = "" } = filter();
  drawFilters();
  upstreamField.value = upstream;
  endpointField.value = endpoint;
}

export function drawList({ data, error }: Feed<RunList>, catchUp = false): void {
  drawFilters(data);
  const runs = data?.runs ?? [];
  const ids = runs.map(({ id }) => id);
  const held = data && !catchUp && rows.children.length > 0 && isAimedAt();
  if (!held) arrange(ids);
  const shown = [...rowsById().keys()];
  const tabStop = focusedId() ?? shown.find((id) => id === selectedId()) ?? shown[0];
  const known = new Map([...runs, ...(data?.held ?? [])].map((run) => [run.id, run]));
  for (const [id, row] of rowsById()) {
    // A reply lacks a row that was first shown after its request was sent.
    const run = known.get(id);
    if (data && run) update(row, [linkTo(run, data, id === tabStop)]);
  }

  const fresh = ids.filter((id) => !shown.includes(id)).length;
  byId("changes").textContent = fresh > 0 ? `Show ${fresh} new` : "Show changes";
  byId("changes").ariaDisabled = String(shown.join() === ids.join());
  byId("newest").ariaDisabled = String(!filter().after);
  byId("older").ariaDisabled = String(!data?.next);
  byId("tally").textContent = data ? tallyOf(data) : error ? "Count unknown" : "Loading…";
  byId("empty").hidden = !data || shown.length > 0;
  byId("empty").textContent = data ? whyEmpty(data) : "";
}

function arrange(ids: string[]): void {
  const shown = rowsById();
  for (const [id, row] of shown) if (!ids.includes(id)) row.remove();
  for (const [position, id] of ids.entries()) {
    const row = shown.get(id) ?? element("li", {});
    row.dataset.id = id;
    if (rows.children[position] !== row) rows.insertBefore(row, rows.children[position] ?? null);
  }
}

function countOf(counts: Counts, status?: string): number {
  return status ? counts[status as keyof Counts] : Object.values(counts).reduce((sum, count) => sum + count);
}

function tallyOf({ counts, uncounted }: RunList): string {
  const { status, figure, since } = filter();
  if (figure) return titleOf(figure, since);
  if (!counts) return "Count unknown";
  if (status === "earlier") return `Earlier release: newest ${number(uncounted.earlier)}`;
  return counted(countOf(counts, status), status ? `${status} run` : "run");
}

function whyEmpty({ counts, uncounted }: RunList): string {
  if (!counts) return "There may be runs that cannot be seen from here.";
  if (uncounted.earlier + uncounted.unsearchable > 0)
    return "None among the runs that this replica can list.";
  return Object.keys(filter()).length > 0
    ? "No run matches."
    : "No runs yet. They appear here as requests come in.";
}

function drawFilters(data?: RunList): void {
  const { status: wanted = "", upstream } = filter();
  const choice = (status: string) => {
    const count = element("b", {}, data?.counts ? number(countOf(data.counts, status)) : "?");
    const radio = element("input", { type: "radio", name: "status", value: status });
    return element("label", status, radio, count, ` ${status || "all"}`);
  };
  update(byId("statuses"), STATUSES.map(choice));
  for (const radio of byId("statuses").querySelectorAll("input"))
    radio.checked = !filter().figure && radio.value === wanted;
  const listed = [...upstreamField.options].map(({ value }) => value);
  for (const name of new Set(["", ...(data?.upstreams ?? []), upstream ?? ""])) {
    if (!listed.includes(name))
      upstreamField.append(element("option", { value: name }, name || "Any upstream"));
  }
  if (!data || document.activeElement === endpointField) return;
  const endpoints = new Set(data.runs.flatMap((run) => ("endpoint" in run && run.endpoint) || []));
  update(
    byId("endpoints"),
    [...endpoints].sort().map((value) => element("option", { value })),
  );
}

function linkTo(run: HeldRow, { now, replicas, counts }: RunList, isTabStop: boolean) {
  const link = (...parts: Child[]) =>
    element(
      "a",
      { href: `#${run.id}`, ariaCurrent: String(run.id === selectedId()), tabIndex: isTabStop ? 0 : -1 },
      ...parts,
      element("code", "id", `…${run.id.slice(-8)}`),
    );
  if (!("status" in run)) {
    const why =
      "unreadable" in run
        ? `Cannot be read here: ${run.unreadable}`
        : counts
          ? "No longer stored"
          : "Not known while Redis is away";
    return link(element("span", "target", why), badge({ status: "unknown" }));
  }
  const live = run.endedAt === undefined;
  const orphan = live && replicas?.some(({ id, alive }) => id === run.replica && !alive);
  const { legs, interruptions } = run.counts;
  const progress = [counted(legs, "leg"), interruptions > 0 && counted(interruptions, "interruption")]
    .filter(Boolean)
    .join(" · ");
  return link(
    element("span", "target", targetOf(run)),
    badge(run),
    element(
      "span",
      "why",
      orphan || (live && run.replica === "nobody") ? "No driver" : whyEnded(run) || progress,
    ),
    element("span", "when", `${clock(run.createdAt)} · ${duration((run.endedAt ?? now) - run.createdAt)}`),
  );
}
