/** Finds where a user message quotes the end of a text, whatever words stand around the quote. */

/** A shorter match is taken for chance, unless it is the whole text, or all of the last block. */
const SHORTEST_QUOTE = 12;

const LETTER = /[\p{L}\p{N}]/u;

/** Finds the longest ending of `said` that `message` contains, and returns its offset in `said`. */
export function quoteStart(said: string, lastBlock: string, message: string): number | undefined {
  const words = said.trimEnd();
  if (words.length < SHORTEST_QUOTE) return words && standsAlone(words, message) ? 0 : undefined;
  for (let at = 0; at <= words.length - SHORTEST_QUOTE; at++) {
    if (words.charAt(at).trim() && message.includes(words.slice(at))) return at;
  }
  const short = lastBlock.trim();
  return short && words.endsWith(short) && standsAlone(short, message)
    ? words.length - short.length
    : undefined;
}

/** The text "I" is not quoted by a message that has the word "If". */
function standsAlone(words: string, message: string): boolean {
  for (let at = message.indexOf(words); at >= 0; at = message.indexOf(words, at + 1)) {
    if (!LETTER.test(message.charAt(at - 1) + message.charAt(at + words.length))) return true;
  }
  return false;
}
