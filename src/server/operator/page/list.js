/** The filters and the rows. While someone is aiming at the rows, each stays where it is and only its text changes. */
import { filter, selectedId } from "./address.js";
import { badge, byId, element, morph, update } from "./draw.js";
import { clock, counted, duration, number, targetOf, whyEnded } from "./words.js";

const STATUSES = ["", "live", "failed", "cancelled", "incomplete", "completed"];
const MOST_HELD = 100;

const rows = byId("runs");
const form = byId("filters");

export const shownIds = () => [...rows.children].map((row) => row.dataset.id).slice(0, MOST_HELD);

/** A finger gives no warning of where it is aimed. */
const isAimedAt = () => rows.matches(":hover, :focus-within") || matchMedia("(hover: none)").matches;

export function fillFilters() {
  const { upstream = "", endpoint = "" } = filter();
  drawFilters();
  form.elements.upstream.value = upstream;
  form.elements.endpoint.value = endpoint;
}

export function drawList({ data, error }, catchUp = false) {
  drawFilters(data);
  const runs = data?.runs ?? [];
  const ids = runs.map(({ id }) => id);
  const held = data && !catchUp && rows.children.length > 0 && isAimedAt();
  if (!held) arrange(ids);
  const known = new Map([...runs, ...(data?.held ?? [])].map((run) => [run.id, run]));
  for (const row of rows.children) {
    // The answer was asked for before this row was shown.
    if (!known.has(row.dataset.id)) continue;
    const link = linkTo(known.get(row.dataset.id), data);
    if (row.firstChild) morph(row.firstChild, link);
    else row.append(link);
  }

  const shown = [...rows.children].map((row) => row.dataset.id);
  const fresh = ids.filter((id) => !shown.includes(id)).length;
  byId("changes").textContent = fresh > 0 ? `Show ${fresh} new` : "Show changes";
  byId("changes").ariaDisabled = String(shown.join() === ids.join());
  byId("newest").ariaDisabled = String(!filter().after);
  byId("older").ariaDisabled = String(!data?.next);
  byId("tally").textContent = data ? tallyOf(data) : error ? "Count unknown" : "Loading…";
  byId("empty").hidden = !data || shown.length > 0;
  byId("empty").textContent = data ? whyEmpty(data) : "";
}

function arrange(ids) {
  for (const row of [...rows.children]) if (!ids.includes(row.dataset.id)) row.remove();
  const kept = new Map([...rows.children].map((row) => [row.dataset.id, row]));
  for (const [position, id] of ids.entries()) {
    const row = kept.get(id) ?? element("li", {});
    row.dataset.id = id;
    if (rows.children[position] !== row) rows.insertBefore(row, rows.children[position] ?? null);
  }
}

function countOf(counts, status) {
  return status ? counts[status] : Object.values(counts).reduce((sum, count) => sum + count);
}

function tallyOf({ counts, uncounted }) {
  const { status } = filter();
  if (!counts) return "Count unknown";
  if (status === "earlier") return `Earlier release: newest ${number(uncounted.earlier)}`;
  return counted(countOf(counts, status), status ? `${status} run` : "run");
}

function whyEmpty({ counts, uncounted }) {
  if (!counts) return "There may be runs that cannot be seen from here.";
  if (uncounted.earlier + uncounted.unsearchable > 0)
    return "None among the runs that this replica can list.";
  return Object.keys(filter()).length > 0
    ? "No run matches."
    : "No runs yet. They appear here as requests come in.";
}

function drawFilters(data) {
  const { status: wanted = "", upstream } = filter();
  update(
    byId("statuses"),
    STATUSES.map((status) =>
      element(
        "label",
        { className: status },
        element("input", { type: "radio", name: "status", value: status }),
        element("b", {}, data?.counts ? number(countOf(data.counts, status)) : "?"),
        ` ${status || "all"}`,
      ),
    ),
  );
  for (const radio of form.elements.status) radio.checked = radio.value === wanted;
  const select = form.elements.upstream;
  const listed = [...select.options].map(({ value }) => value);
  for (const name of new Set(["", ...(data?.upstreams ?? []), upstream ?? ""])) {
    if (!listed.includes(name)) select.append(element("option", { value: name }, name || "Any upstream"));
  }
  if (!data || document.activeElement === form.elements.endpoint) return;
  const endpoints = new Set(data.runs.map(({ endpoint }) => endpoint).filter(Boolean));
  update(
    byId("endpoints"),
    [...endpoints].sort().map((value) => element("option", { value })),
  );
}

function linkTo(run, { now, replicas, counts }) {
  const part = (className, ...content) => element("span", { className }, ...content);
  const link = (...parts) =>
    element(
      "a",
      { href: `#${run.id}`, ariaCurrent: String(run.id === selectedId()) },
      ...parts,
      element("code", { className: "id" }, `…${run.id.slice(-8)}`),
    );
  if (!run.status) {
    const why = run.unreadable
      ? `Cannot be read here: ${run.unreadable}`
      : counts
        ? "No longer stored"
        : "Not known while Redis is away";
    return link(part("target", why), badge({ status: "unknown" }));
  }
  const live = run.endedAt === undefined;
  const orphan = live && replicas?.some(({ id, alive }) => id === run.replica && !alive);
  const { legs, interruptions } = run.counts;
  const progress = [counted(legs, "leg"), interruptions > 0 && counted(interruptions, "interruption")]
    .filter(Boolean)
    .join(" · ");
  return link(
    part("target", targetOf(run)),
    badge(run),
    part("why", orphan || (live && run.replica === "nobody") ? "No driver" : whyEnded(run) || progress),
    part("when", `${clock(run.createdAt)} · ${duration((run.endedAt ?? now) - run.createdAt)}`),
  );
}
