/** Ties the address, the two feeds and the operator's actions together. */
import { filter, idIn, selectedId, setFilter } from "./address.js";
import { api, Feed } from "./api.js";
import { drawDetail } from "./detail.js";
import { byId } from "./draw.js";
import { drawList, fillFilters, shownIds } from "./list.js";
import { drawFleet, drawNotices } from "./notices.js";
import { targetOf } from "./words.js";

const TICK = 1000;

const list = new Feed(() => `runs?${new URLSearchParams({ ...filter(), held: shownIds() })}`, draw);
// A run that has ended does not change, and its whole log would be read each time.
const detail = new Feed(
  () => detail.data?.endedAt === undefined && selectedId() && `runs/${selectedId()}`,
  draw,
);

let shown = { search: location.search, id: selectedId() };
let cancelling = {};

function draw() {
  drawFleet(list);
  drawNotices(list);
  drawList(list);
  drawDetail(shown.id, detail, cancelling.id === shown.id && cancelling.text);
}

function followAddress() {
  const before = shown;
  shown = { search: location.search, id: selectedId() };
  if (shown.id !== before.id) {
    detail.restart();
    // On a narrow screen the run takes the list's place, and so must take its focus.
    if (!byId("list").offsetParent) byId("detail").focus();
    else if (!shown.id) document.querySelector(`#runs a[href="#${before.id}"]`)?.focus();
  }
  if (shown.search !== before.search) {
    fillFilters();
    list.restart();
  }
}

function go(wanted) {
  setFilter(wanted);
  followAddress();
}

function applyFilters(event) {
  event.preventDefault();
  const { status, upstream, endpoint } = Object.fromEntries(new FormData(byId("filters")));
  go({ status, upstream, endpoint: endpoint.trim() });
}

function lookUp(event) {
  event.preventDefault();
  const field = byId("wanted");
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

async function cancel(run) {
  const { id } = run;
  if (!confirm(`Cancel this run of ${targetOf(run)}?\n\n${id}\n\nIts client will get an error.`)) return;
  cancelling = { id, text: "Cancelling…" };
  draw();
  const text = await api(`runs/${id}/cancel`, "POST").then(
    () => undefined,
    (error) => `The cancel was not confirmed. ${error.message}`,
  );
  cancelling = { id, text };
  // The button is about to go.
  if (document.activeElement === byId("cancel")) byId("detail").focus();
  detail.refresh();
}

/** The selection shows what was copied. Over plain HTTP there is no clipboard API. */
function copy(node) {
  getSelection().selectAllChildren(node);
  if (!document.execCommand("copy")) navigator.clipboard?.writeText(node.textContent);
}

function onPress(id, act) {
  byId(id).addEventListener("click", () => byId(id).ariaDisabled === "true" || act());
}

onPress("changes", () => drawList(list, true));
onPress("newest", () => go({ ...filter(), after: undefined }));
onPress("older", () => go({ ...filter(), after: list.data.next }));
for (const type of ["change", "submit"]) byId("filters").addEventListener(type, applyFilters);
for (const type of ["input", "submit"]) byId("lookup").addEventListener(type, lookUp);
byId("detail").addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target.previousElementSibling);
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
