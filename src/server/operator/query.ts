/** What a request for the list of runs asks for. */
import { GatewayError } from "../../core/errors.ts";
import { FIGURES } from "../../core/log/account.ts";
import type { Figure } from "../../core/log/format.ts";
import { isRunId } from "../../core/run/id.ts";
import { STATES, type State } from "../../store/lists.ts";
import type { Bookmark } from "../../store/store.ts";

export const PAGE_SIZE = 50;

/** The page shows at most a page of stored runs, and as many runs that the store has lost. */
const MOST_HELD = 2 * PAGE_SIZE;

/** No upstream can have this name. */
export const DEFAULT_UPSTREAM = "(default)";

export interface Query {
  /** `earlier`: the newest runs of an earlier release, which no other filter applies to. */
  status?: State | "earlier";
  upstream?: string;
  endpoint?: string;
  /** The runs that this figure counts, if they ended at `since` or later. No other filter applies to them. */
  figure?: Figure;
  since?: number;
  after?: Bookmark;
  /** Runs that the page still shows, and must keep up to date even if they have left the list. */
  held: string[];
}

const STATUSES = [...STATES, "earlier"] as const;

export function queryIn(params: Record<string, string | undefined>): Query {
  const status = STATUSES.find((one) => one === params.status);
  if (params.status && !status) throw invalid("status", `one of ${STATUSES.join(", ")}`);
  const [, until, id] = /^(\d{1,15})-(\w+)$/.exec(params.after ?? "") ?? [];
  if (params.after && !isRunId(id)) throw invalid("after", "the `next` of an earlier answer");
  const held = params.held ? params.held.split(",") : [];
  if (held.length > MOST_HELD || !held.every(isRunId)) throw invalid("held", `at most ${MOST_HELD} run ids`);
  const figure = FIGURES.find((one) => one === params.figure);
  if (params.figure && !figure) throw invalid("figure", `one of ${FIGURES.join(", ")}`);
  if (params.since && !(figure && /^\d{1,15}$/.test(params.since)))
    throw invalid("since", "a time in milliseconds, and come with a figure");
  return {
    figure,
    since: params.since ? Number(params.since) : undefined,
    status,
    upstream: params.upstream || undefined,
    endpoint: params.endpoint || undefined,
    after: id ? { until: Number(until), id } : undefined,
    held,
  };
}

function invalid(param: string, expected: string): GatewayError {
  return new GatewayError({ code: "invalid_request", message: `${param} must be ${expected}.`, param });
}
