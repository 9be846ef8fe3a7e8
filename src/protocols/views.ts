/**
 * Every view, by the name that its runs store. A reader renders a stored run again, so a view whose
 * frames would change for facts that are already stored needs a new name, and the old one stays.
 */
import { GatewayError } from "../core/errors.ts";
import type { View } from "../core/log/view.ts";
import { messagesView } from "./messages/view/view.ts";
import { foregroundView } from "./responses/view.ts";
import { responsesView } from "./supervisor/view/view.ts";

const VIEWS: Record<string, View> = {
  upstream: responsesView("upstream"),
  openai: responsesView("openai"),
  messages: messagesView,
  foreground: foregroundView,
  // An earlier release leaves runs with these names alone, and must, since it would mend and fail them by
  // other rules. Under its second name, the foreground view also keeps numbers that do not rise.
  "messages-2": messagesView,
  "foreground-2": foregroundView,
};

export function viewOf({ view }: { view: string }): View {
  const found = VIEWS[view];
  if (found) return found;
  const message = `The run's stored data has the view "${view}", which only a later release knows.`;
  throw new GatewayError({ code: "stored_data_unreadable", message });
}
