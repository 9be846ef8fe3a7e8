/** The selected run. */
import type { Leg, OtherTurn } from "../../../core/log/format.ts";
import type { RunDetail } from "../replies.ts";
import type { Feed } from "./api.ts";
import { badge, byId, type Child, element, toneOf, update } from "./draw.ts";
import { storyOf, timeIn, timelineOf, totalsOf } from "./timeline.ts";
import { clock, counted, duration, legEndText, legNotes, number, outcomeText, targetOf } from "./words.ts";

const FROM_DRIVER = "This is from the memory of the replica that drives it. Redis is away or has lost it.";

const WHY_ERASED: Record<NonNullable<RunDetail["erasedEarly"]>, string> = {
  refused: "because it was refused",
  protocol: "as every run of this protocol is soon after its end",
  store_false: "because its request had store: false",
};

const TURNS: Record<OtherTurn["is"], string> = {
  waited_for: "Queued behind",
  steered: "Steered",
  steered_by: "Steered by",
  followed_by: "Kept waiting",
};

const NEXT_STEPS: Record<string, string> = {
  store_unavailable: "This page cannot know whether the run exists until Redis is back.",
  secret_mismatch: "Nothing has been lost. Open it on a replica that has the secret.",
};

/** `cancelNotice` says that a cancel is under way, or that it failed. */
export function drawDetail(
  id: string | undefined,
  { data: run, error, stale, age }: Feed<RunDetail>,
  cancelNotice?: string,
) {
  document.body.classList.toggle("selected", id !== undefined);
  const blank = (text: string) => element("p", "blank", text);
  const back = element("a", { id: "back", href: "#" }, "← All runs");
  if (!id) return update(byId("detail"), [blank("Choose a run, or paste a response id above.")]);
  if (!run) {
    const why = error ? `${error.message} ${NEXT_STEPS[error.code ?? ""] ?? ""}` : "Loading…";
    return update(byId("detail"), [back, element("div", "heading", element("code", {}, id)), blank(why)]);
  }
  const live = run.endedAt === undefined;
  const notice = (text: Child<string>) => text && element("p", "caution", text);
  update(byId("detail"), [
    back,
    element(
      "div",
      "heading",
      element("h2", { id: "detail-title" }, element("span", {}, targetOf(run)), badge(run)),
      element("button", { id: "cancel", type: "button", value: run.id, hidden: !live }, "Cancel run"),
      element("p", {}, element("code", { id: "detail-id" }, run.id), copyButton("response id")),
    ),
    element(
      "div",
      {},
      notice(
        live &&
          stale &&
          `${error?.message ?? "The gateway does not answer."} This run is shown as it was ${duration(age)} ago.`,
      ),
      notice(run.source === "driver" && FROM_DRIVER),
      notice(cancelNotice),
    ),
    verdictOf(run),
    turnsOf(run),
    factsOf(run),
    element(
      "div",
      "part",
      element("h3", {}, "Where the time went"),
      ...(run.spans.length > 0
        ? [totalsOf(run), timelineOf(run), storyOf(run)]
        : [element("p", {}, "Not known: this part of its log was lost or could not be read.")]),
    ),
    legsOf(run),
    run.source === "report" &&
      !live &&
      element(
        "p",
        "part erased",
        `The run itself has been erased, ${WHY_ERASED[run.erasedEarly ?? "store_false"]}. This record of it stays.`,
      ),
  ]);
}

/** A click copies the text of the element before the button. */
function copyButton(what: string) {
  return element("button", { className: "copy", type: "button", ariaLabel: `Copy the ${what}` }, "Copy");
}

function requestIdOf({ requestId, number }: Leg): Child[] {
  if (!requestId) return ["None given"];
  return [
    element("code", {}, requestId),
    !requestId.startsWith("(") && copyButton(`request id of leg ${number}`),
  ];
}

function verdictOf(run: RunDetail) {
  const { outcome, advice, background } = run;
  const isPlain = outcome === "answered";
  return element(
    "div",
    { id: "verdict", className: toneOf(run), hidden: !advice && !outcome },
    element("strong", {}, outcome ? outcomeText(run) : "No driver"),
    isPlain && background && element("p", {}, "A background run's client fetches the answer when it likes."),
    advice && element("p", {}, element("b", {}, "What to do: "), advice),
  );
}

function turnsOf({ turns = [] }: RunDetail) {
  const line = ({ id, is }: OtherTurn) =>
    element("li", {}, `${TURNS[is]} `, element("a", { href: `#${id}` }, `turn …${id.slice(-8)}`));
  return element("ul", { id: "turns", hidden: turns.length === 0 }, ...turns.map(line));
}

function factsOf(run: RunDetail) {
  const { upstreamStatus, upstreamCode } = run.cause ?? {};
  const fact = (name: string, ...value: Child[]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, ...value));
  const failed = run.status === "failed";
  const lastLeg = run.legs.at(-1);
  const responseId = run.legs.find((leg) => leg.responseId)?.responseId;
  return element(
    "dl",
    { id: "facts" },
    fact("Upstream", `${run.upstream ?? "(default)"} · ${run.kind}`),
    run.protocol && fact("Protocol", run.protocol),
    fact("Started", clock(run.createdAt, { timeZoneName: "short" })),
    fact(
      run.endedAt ? "Took" : "So far",
      duration((run.endedAt ?? run.now) - run.createdAt),
      run.background && " · background",
    ),
    failed && fact("Gateway's code", run.reason),
    failed && fact("Upstream's status", upstreamStatus ?? "None recorded"),
    failed &&
      fact(
        "Upstream's code",
        upstreamCode === "(withheld)" ? "Withheld: not shaped like a code" : (upstreamCode ?? "None given"),
      ),
    responseId && fact("Upstream's response id", element("code", {}, responseId)),
    lastLeg && fact("Upstream's last request id", ...requestIdOf(lastLeg)),
  );
}

function legsOf(run: RunDetail) {
  const line = (leg: Leg) => {
    const work = run.spans.filter((span) => span.is === "work" && span.leg === leg.number);
    const { tokens } = leg;
    const summary = [
      work.length > 0 && duration(timeIn(work, run)),
      legEndText(leg, run),
      tokens && `${counted(tokens.input, "token")} in, ${number(tokens.output)} out`,
    ];
    return element(
      "li",
      {},
      element("b", {}, `Leg ${leg.number}`),
      element("span", {}, summary.filter(Boolean).join(" · ")),
      ...legNotes(leg, run).map((note) => element("span", "note", note)),
      leg.requestId && element("span", {}, ...requestIdOf(leg)),
    );
  };
  const isWorthListing = run.legs.some((leg) => legNotes(leg, run).length > 0);
  return element(
    "div",
    { className: "part", hidden: !isWorthListing },
    element("h3", {}, "Legs and their request ids"),
    element("ol", { id: "legs" }, ...(isWorthListing ? run.legs.map(line) : [])),
  );
}
