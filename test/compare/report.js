/** Prints the verdicts. */

const VERDICTS = ["better", "same", "worse"];

export function lineOf({ cell, verdict, findings, direct, gateway }, verbose) {
  const reasons = findings.map(({ aspect, why }) => `${aspect}: ${why}`).join("; ") || gateway.answer;
  const line = `${verdict.padEnd(6)}  ${cell.name}  (${reasons})`;
  const detail = (name, play) =>
    `\n          ${name} ${JSON.stringify(verbose ? play : play.saw).slice(0, 700)}`;
  return verbose || verdict === "worse"
    ? line + detail("direct: ", direct) + detail("gateway:", gateway)
    : line;
}

/** A Markdown table, with a row for each upstream, or with `byClient` for each client of each. */
export function summaryOf(results, byClient) {
  const groupOf = ({ cell }) => (byClient ? `${cell.client.name}, ` : "") + cell.upstream.name;
  const row = (name, some) => {
    const counts = VERDICTS.map((one) => some.filter(({ verdict }) => verdict === one).length);
    return `| ${[name, some.length, ...counts].join(" | ")} |`;
  };
  const groups = [...new Set(results.map(groupOf))];
  return [
    "| | Cells | Better | Same | Worse |",
    "|---|---|---|---|---|",
    ...groups.map((name) =>
      row(
        name,
        results.filter((result) => groupOf(result) === name),
      ),
    ),
    row("All", results),
  ].join("\n");
}

const ENDINGS = {
  "A whole answer": ["whole"],
  "An error": ["error"],
  "Part of an answer, with no error": ["short"],
  "A garbled answer, or no ending": ["corrupted", "hung"],
  "Its own Stop": ["stopped"],
};

/** A Markdown table of what the clients ended up with. */
export function endingsOf(results) {
  const count = (play, answers) => results.filter((result) => answers.includes(result[play].answer)).length;
  return [
    "| The client ended with | Directly | Through the gateway |",
    "|---|---|---|",
    ...Object.entries(ENDINGS).map(
      ([name, answers]) => `| ${name} | ${count("direct", answers)} | ${count("gateway", answers)} |`,
    ),
  ].join("\n");
}
