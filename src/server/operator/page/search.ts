/** The search box. It opens the run that has the pasted id, and lists any other runs that have the same id. */
import type { FoundRun, Row } from "../replies.ts";
import { selectedId } from "./address.ts";
import { Feed } from "./api.ts";
import { byId, element, update } from "./draw.ts";
import { idIn } from "./run-id.ts";
import { clock, number, targetOf } from "./words.ts";

const TYPING_PAUSE = 250;
/** A run that has only just begun on another replica is not yet in the index, so a search is repeated. */
const KEEP_ASKING_FOR = 5000;
/** The text goes into a URL. */
const LONGEST_TEXT = 1000;

const field = byId<HTMLInputElement>("wanted");

let sought = "";
/** Whether Enter was pressed, which also moves the focus to the run. */
let submitted = false;
let typing: number | undefined;

const search: Feed<FoundRun> = new Feed(
  () =>
    sought && !search.data && search.age < KEEP_ASKING_FOR ? `runs/${encodeURIComponent(sought)}` : undefined,
  () => {
    if (search.data) open(search.data.id);
    drawOutcome();
  },
);

export function startSearch(): void {
  field.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => lookUp(field.value), idIn(field.value) ? 0 : TYPING_PAUSE);
  });
  byId("lookup").addEventListener("submit", (event) => {
    event.preventDefault();
    clearTimeout(typing);
    lookUp(field.value, true);
  });
  // An operator who opens some other run has given the search up, and a late answer must not take that run's place.
  addEventListener("hashchange", () => {
    if (runsFound().some(({ id }) => id === selectedId())) drawOutcome();
    else lookUp("");
  });
}

function lookUp(text: string, byEnter = false): void {
  const id = idIn(text);
  submitted = byEnter;
  // Printable ASCII is all that an id can hold. A text of only dots would change the URL's path.
  sought = id || !/\w/.test(text) ? "" : text.slice(0, LONGEST_TEXT).replace(/[^ -~]/g, " ");
  search.restart();
  if (id) open(id);
}

function open(id: string): void {
  location.hash = id;
  if (submitted) byId("detail").focus();
}

function runsFound(): Row[] {
  const { data } = search;
  return data ? [data, ...(data.sameId?.runs ?? [])] : [];
}

function drawOutcome(): void {
  const { data, error } = search;
  const runs = runsFound();
  const count = `${data?.sameId?.more ? "More than " : ""}${number(runs.length)}`;
  update(byId("found"), [
    error && element("p", "caution", error.message),
    runs.length > 1 &&
      element("p", "caution", `${count} runs have this id. The newest are first: `, ...runs.map(linkTo)),
  ]);
}

function linkTo(run: Row) {
  const name = "status" in run ? `${targetOf(run)}, ${clock(run.createdAt)}` : `…${run.id.slice(-8)}`;
  return element("a", { href: `#${run.id}`, ariaCurrent: String(run.id === selectedId()) }, name);
}
