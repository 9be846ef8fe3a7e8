/** Ties the address, the two feeds and the operator's actions together. */
import type { RunDetail, RunList } from "../replies.ts";
import { type Filter, filter, selectedId, setFilter } from "./address.ts";
import { api, Feed } from "./api.ts";
import { drawDetail } from "./detail.ts";
import { byId } from "./draw.ts";
import { drawList, fillFilters, focusRow, moveAmongRows, shownIds } from "./list.ts";
import { drawFleet, drawNotices } from "./notices.ts";
import { startSearch } from "./search.ts";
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
/** How far the page was scrolled when a run took the list's place. */
let listScroll: number | undefined;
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
  if (shown.id !== before.id) showSelection(before.id);
  if (shown.search !== before.search) {
    fillFilters();
    list.restart();
  }
}

/** On a narrow screen the run takes the list's place and its focus. The list then comes back as it was left. */
function showSelection(previousId: string | undefined) {
  if (!previousId) listScroll = scrollY;
  detail.restart();
  if (!byId("list").offsetParent) {
    scrollTo(0, 0);
    byId("detail").focus({ preventScroll: true });
  } else if (!shown.id) {
    scrollTo(0, listScroll ?? 0);
    focusRow(previousId);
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
byId("runs").addEventListener("keydown", moveAmongRows);
byId("runs").addEventListener("focusin", () => drawList(list));
byId("detail").addEventListener("click", (event) => {
  const { target } = event;
  if (target instanceof HTMLAnchorElement && target.id === "back") {
    // Following the link would scroll to the top of the page.
    event.preventDefault();
    history.pushState(null, "", "#");
    followAddress();
  }
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.matches(".copy") && target.previousElementSibling) copy(target.previousElementSibling);
  else if (target.id === "cancel" && target.value === detail.data?.id) cancel(detail.data);
});
byId("detail").addEventListener("keydown", ({ key }) => key === "Escape" && focusRow(shown.id));
for (const type of ["hashchange", "popstate"]) addEventListener(type, followAddress);
document.addEventListener("visibilitychange", () => {
  list.refresh();
  detail.refresh();
});
// A gateway that has frozen sends nothing that could prompt a redraw.
setInterval(() => (list.stale || detail.stale) && draw(), TICK);

fillFilters();
startSearch();
list.restart();
detail.restart();
