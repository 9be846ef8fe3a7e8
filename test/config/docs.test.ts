import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { help } from "../../src/cli/help.ts";
import { GROUPS, SETTINGS } from "../../src/config/settings.ts";

const PAGE = "../../docs/configuration.md";

/** After changing a setting, `npm test -- docs --update` rewrites the tables. */
test("the configuration page's tables come from the settings' definition", async () => {
  let page = readFileSync(new URL(PAGE, import.meta.url), "utf8");
  for (const [title, settings] of Object.entries(GROUPS)) {
    const rows = Object.values(settings).map(
      ({ name, fallback, about, secret }) =>
        `| \`${name}\`${secret ? " (secret)" : ""} | ${fallback ? `\`${fallback}\`` : "none"} | ${about} |\n`,
    );
    const section = new RegExp(`## ${title}\n\n(\\|.*\n)*`);
    expect(page).toMatch(section);
    page = page.replace(
      section,
      () => `## ${title}\n\n| Variable | Default | Meaning |\n|---|---|---|\n${rows.join("")}`,
    );
  }
  await expect(page).toMatchFileSnapshot(PAGE);
});

test("--help names every setting with its default", () => {
  for (const { name, fallback } of Object.values(SETTINGS)) {
    expect(help()).toContain(fallback ? `${name}=${fallback}` : name);
  }
});
