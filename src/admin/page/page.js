import { badge, duration, element, update } from "./draw.js";
import { storyOf, timelineOf } from "./timeline.js";

const POLL = 1000;
const RUN_ID = /^resp_\w+$/;

const byId = (id) => document.getElementById(id);
const selectedId = () => RUN_ID.exec(location.hash.slice(1))?.[0];

let overview;

async function api(path, options) {
  // `fetch` refuses an address with a password in it, which the page's own may be.
  const response = await fetch(`${location.origin}${location.pathname}api/${path}`, options);
  if (response.ok) return response.json();
  throw new Error(
    (await response.json().catch(() => ({}))).message ?? `The gateway answered ${response.status}.`,
  );
}

function targetOf({ upstream, endpoint }) {
  return upstream ? `${upstream} / ${endpoint}` : endpoint;
}

function showTrouble(error) {
  byId("trouble").hidden = !error;
  byId("trouble").textContent = error?.message ?? "";
}

function drawFleet({ store, replicas }) {
  const chip = (up, ...content) => element("li", { className: up ? "up" : "down" }, ...content);
  update(byId("fleet"), [
    chip(store.up, store.up ? `${store.kind} store` : `${store.kind} is away or full`),
    ...replicas.map(({ id, alive, runs }) =>
      chip(alive, element("code", {}, id), alive ? ` ${runs} live` : " lapsed"),
    ),
  ]);
}

function rowOf(run) {
  const cell = (content, className = "") => element("td", { className }, content);
  return element(
    "tr",
    { className: run.id === selectedId() ? "selected" : "" },
    cell(element("a", { href: `#${run.id}`, title: run.id }, `…${run.id.slice(-10)}`)),
    cell(badge(run)),
    cell(targetOf(run), "endpoint"),
    cell(element("code", {}, run.replica)),
    cell(run.counts.legs, "number"),
    cell(run.counts.interruptions, "number"),
    cell(new Date(run.createdAt).toLocaleTimeString(), "number"),
    cell(duration((run.endedAt ?? overview.now) - run.createdAt), "number"),
  );
}

function drawRuns() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = ({ id, status, reason, upstream, endpoint, replica }) =>
    [id, status, reason, upstream, endpoint, replica].join(" ").toLowerCase().includes(wanted);
  const shown = overview.runs.filter(matches);
  const live = overview.runs.filter((run) => run.endedAt === undefined).length;
  update(byId("runs"), shown.map(rowOf));
  byId("tally").textContent = `${live} live, ${overview.runs.length - live} recent`;
  byId("empty").hidden = shown.length > 0;
  byId("empty").textContent = wanted
    ? "No listed run matches."
    : "No runs yet. They appear here as requests come in.";
}

async function drawDetail() {
  const id = selectedId();
  if (byId("detail-id").textContent !== id) byId("detail").hidden = true;
  if (!id) return;
  const run = await api(`runs/${id}`);
  if (id !== selectedId()) return;
  update(byId("detail-title"), [element("span", {}, targetOf(run)), badge(run)]);
  if (byId("detail-id").textContent !== id) byId("detail-id").textContent = id;
  byId("cancel").hidden = run.endedAt !== undefined;
  update(byId("timeline"), timelineOf(run));
  update(byId("story"), storyOf(run));
  byId("detail").hidden = false;
}

async function refresh() {
  try {
    overview = await api("runs");
    drawFleet(overview);
    drawRuns();
    await drawDetail();
    showTrouble();
  } catch (error) {
    showTrouble(error);
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL);
}

byId("detail-title").replaceChildren();
byId("filter").addEventListener("input", ({ target }) => {
  // Any run can be opened by its id, listed or not.
  if (/^resp_\w{58}$/.test(target.value.trim())) location.hash = target.value.trim();
  if (overview) drawRuns();
});
byId("runs").addEventListener("click", ({ target }) => {
  location.hash = target.closest("tr").querySelector("a").hash;
  scrollTo({ top: 0, behavior: "smooth" });
});
byId("cancel").addEventListener("click", () => {
  if (confirm("Cancel this run? Its client will get an error.")) {
    api(`runs/${selectedId()}/cancel`, { method: "POST" }).then(refresh, (error) => alert(error.message));
  }
});
addEventListener("hashchange", refresh);
poll();
