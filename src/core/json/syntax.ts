/** Checks a text as `JSON.parse` would, but builds no values, which for a long history take time and much memory. */

/** The bound keeps the matcher's stack small. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: JSON forbids these in a string
const WITHIN_STRING = /(?:[^"\\\u0000-\u001f]+|\\["\\/bfnrt]|\\u[\da-fA-F]{4}){0,4096}/y;
const LITERAL = /true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const SPACE = /[ \t\n\r]*/y;
/** In place of a position, after a mistake. No character is found there, so every later check fails too. */
const NOWHERE = -1;

export function isJson(text: string): boolean {
  const closers: string[] = [];
  for (let at = 0; ; at++) {
    at = afterSpace(text, at);
    if (closers.at(-1) === "}") {
      at = afterSpace(text, afterString(text, at));
      if (text[at] !== ":") return false;
      at = afterSpace(text, at + 1);
    }
    const first = text[at];
    if (first === "[" || first === "{") {
      closers.push(first === "[" ? "]" : "}");
      if (text[afterSpace(text, at + 1)] !== closers.at(-1)) continue;
      at++;
    } else at = first === '"' ? afterString(text, at) : after(LITERAL, text, at);
    for (at = afterSpace(text, at); closers.length > 0 && text[at] === closers.at(-1); closers.pop())
      at = afterSpace(text, at + 1);
    if (closers.length === 0) return at === text.length;
    if (text[at] !== ",") return false;
  }
}

function afterString(text: string, opening: number): number {
  if (text[opening] !== '"') return NOWHERE;
  for (let at = opening + 1; ; ) {
    const end = after(WITHIN_STRING, text, at);
    if (text[end] === '"') return end + 1;
    if (end === at) return NOWHERE;
    at = end;
  }
}

function afterSpace(text: string, at: number): number {
  return text.charCodeAt(at) <= 0x20 ? after(SPACE, text, at) : at;
}

function after(pattern: RegExp, text: string, at: number): number {
  pattern.lastIndex = at;
  return pattern.test(text) ? pattern.lastIndex : NOWHERE;
}
