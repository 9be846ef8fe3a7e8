import fc from "fast-check";
import { expect, test } from "vitest";
import { Seam } from "../../src/protocols/mending/seam.ts";

const LONG = "The lake lies south-east of the city, and covers an area of 88";
const quoteOf = (said) => /<end>(.*)<\/end>/s.exec(new Seam(said).request)[1];

/** What the client is sent after `said`. */
function restOf(said, pieces, callFollows = false) {
  const seam = new Seam(said);
  for (const [at, piece] of pieces.entries()) {
    const verdict = seam.add(piece);
    if (verdict !== "undecided")
      return verdict === "discard" ? verdict : verdict.rest + pieces.slice(at + 1).join("");
  }
  const verdict = seam.end(callFollows);
  return verdict.rest ?? verdict;
}

test("the quote is the end of the text, from the start of a word", () => {
  expect([LONG, "Short ", "字".repeat(90), "😀".repeat(90)].map(quoteOf)).toEqual([
    "south-east of the city, and covers an area of 88",
    "Short ",
    "字".repeat(40),
    "😀".repeat(40),
  ]);
});

test.each([
  ["repeats the quote", LONG, [quoteOf(LONG), ".03 km²."], ".03 km²."],
  ["starts again", LONG, [...`${LONG}.03`], ".03"],
  ["has white space before the quote", LONG, ["\n", ` ${quoteOf(LONG)} km²`], " km²"],
  ["repeats the space that the text ends in", "One, ", ["One,", " ", "two"], "two"],
  ["only goes on", LONG, [".03 km²."], "discard"],
  ["apologises", LONG, ["Sorry. ", LONG, ".03"], "discard"],
  ["starts again in other words", LONG, ["The lake lies", " south of the city"], "discard"],
  ["stops within the quote", "It is done.", ["It is"], "discard"],
  ["is empty", "It is done.", [], "discard"],
  ["adds nothing to half a sentence", LONG, [quoteOf(LONG), "\n"], "discard"],
  ["adds nothing to half a number", "It is 580.", ["It is 580."], "discard"],
  ["adds nothing to half a list", '[{"a":1}', ['[{"a":1}'], "discard"],
  ["adds nothing to an opening fence", "Run:\n```", ["Run:\n```"], "discard"],
  [
    "may be the whole of a periodic text, or its quote and more",
    "0, ".repeat(30),
    [..."0, ".repeat(50)],
    "discard",
  ],
  ["adds nothing to a sentence", "It is done.", ["It is done."], ""],
  ["adds nothing to a document", '{"a":[1]}', ['{"a":[1]}\n'], ""],
  ["adds nothing to a fence", "```\nls\n```\n", ["```\nls\n```"], ""],
])("a reply that %s", (_, said, pieces, rest) => {
  expect(restOf(said, pieces)).toBe(rest);
});

test("a reply that adds nothing is a mend if a call follows", () => {
  expect(restOf("I will look:", ["I will look:"], true)).toBe("");
});

test("wherever a text is cut, and however the reply is divided, the client gets the text once", () => {
  const words = fc.array(fc.constantFrom("lake", " ", "\n\n", "8", ".", "字", "😀", "  ", '"'), {
    minLength: 2,
    maxLength: 80,
    size: "max",
  });
  fc.assert(
    fc.property(words, fc.nat(), fc.integer({ min: 1, max: 9 }), (all, place, size) => {
      const [said, rest] = [
        `A${all.slice(0, place % all.length).join("")}`,
        `${all.slice(place % all.length).join("")}Z`,
      ];
      for (const repeat of [quoteOf(said), said]) {
        const pieces = (repeat + rest).match(new RegExp(`.{1,${size}}`, "gsu"));
        expect(restOf(said, pieces)).toBe(rest);
      }
    }),
    { seed: 22, numRuns: 500 },
  );
});
