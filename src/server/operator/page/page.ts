/** Ties the address, the two feeds and the operator's actions together. */
import type { RunDetail, RunList } from "../replies.ts";
import { type Filter, filter, idIn, selectedId, setFilter } from "./address.ts";
import { api, Feed } from "./api.ts";
import { drawDetail } from "./detail.ts";
import { byId } from "./draw.ts";
import { drawList, fillFilters, shownIds } from "./list.ts";
import { drawFleet, drawNotices } from "./notices.ts";
import { targetOf } from "./words.ts";

const TICK = 1000;

const list = new Feed<RunList>(
  () => `runs?${new URLSearchParams({ ...filter(), held: shownIds().join() })}`,
  draw,
);
// A run that has ended does not change, and its whole log would be read each time.
const detail: Feed<RunDetail> = new Feed(
  () => (detail.data?.endedAt === undefined && selectedId() ? `runs/${selectedId()}` : undefined),
  draw,
);

let shown = { search: location.search, id: selectedId() };
let cancelling: { id?: string; text?: string } = {};

function draw() {
  drawFleet(list);
  drawNotices(list);
  drawList(list);
  drawDetail(shown.id, detail, cancelling.id === shown.id ? cancelling.text : undefined);
}

function followAddress() {
  const before = shown;
  shown = { search: location.search, id: selectedId() };
  if (shown.id !== before.id) {
    detail.restart();
    // On a narrow screen the run takes the list's place, and so must take its focus.
    if (!byId("list").offsetParent) byId("detail").focus();
    else if (!shown.id) document.querySelector<HTMLElement>(`#runs a[href="#${before.id}"]`)?.focus();
  }
  if (shown.search !== before.search) {
    fillFilters();
    list.restart();
  }
}

function go(wanted: Filter) {
  setFilter(wanted);
  followAddress();
}

function applyFilters(event: Event) {
  event.preventDefault();
  const form = new FormData(byId<HTMLFormElement>("filters"));
  const field = (name: string) => String(form.get(name) ?? "");
  go({ status: field("status"), upstream: field("upstream"), endpoint: field("endpoint").trim() });
}

function lookUp(event: Event) {
  event.preventDefault();
  const field = byId<HTMLInputElement>("wanted");
  const id = idIn(field.value);
  const complains = !id && event.type === "submit";
  field.setCustomValidity(
    complains
      ? "This holds no id of the gateway's. They begin with resp_tl, and every reply has one in x-throughline-response-id."
      : "",
  );
  field.reportValidity();
  if (id) location.hash = id;
}

async function cancel(run: RunDetail) {
  const { id } = run;
  if (!confirm(`Cancel this run of ${targetOf(run)}?\n\n${id}\n\nIts client will get an error.`)) return;
  cancelling = { id, text: "Cancelling…" };
  draw();
  const text = await api(`runs/${id}/cancel`, "POST").then(
    () => undefined,
    (error: Error) => `The cancel was not confirmed. ${error.message}`,
  );
  cancelling = { id, text };
  // The button is about to be hidden, which would drop the focus.
  if (document.activeElement === byId("cancel")) byId("detail").focus();
  detail.refresh();
}

/** The selection shows what was copied. Over plain HTTP there is no clipboard API. */
function copy(node: Element) {
  getSelection()?.selectAllChildren(node);
  if (!document.execCommand("copy")) navigator.clipboard?.writeText(node.textContent);
}

function onPress(id: string, act: () => void) {
  byId(id).addEventListener("click", () => byId(id).ariaDisabled === "true" || act());
}

onPress("changes", () => drawList(list, true));
onPress("newest", () => go({ ...filter(), after: "" }));
onPress("older", () => go({ ...filter(), after: list.data?.next ?? "" }));
for (const type of ["change", "submit"]) byId("filters").addEventListener(type, applyFilters);
for (const type of ["input", "submit"]) byId("lookup").addEventListener(type, lookUp);
byId("detail").addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.matches(".copy") && target.previousElementSibling) copy(target.previousElementSibling);
  else if (target.id === "cancel" && target.value === detail.data?.id) cancel(detail.data);
});
for (const type of ["hashchange", "popstate"]) addEventListener(type, followAddress);
document.addEventListener("visibilitychange", () => {
  list.refresh();
  detail.refresh();
});
// A gateway that has frozen sends nothing that could prompt a redraw.
setInterval(() => (list.stale || detail.stale) && draw(), TICK);

fillFilters();
list.restart();
detail.restart();
