/**
 * A real transformer with random weights, which is the same on every machine. It writes letters until its token
 * limit. Each letter depends on all the text before it, so a wrong continuation soon gives a different answer.
 *
 * A token is one byte. With longer tokens, the server might split a prefix otherwise than the model wrote it.
 */
import { encodeGguf } from "./gguf.js";

export const CONTEXT = 1024;
/**
 * With this seed, each token of the demo's answers beats the next best by at least 0.0004, which is well above
 * the server's rounding. A change to the model, the questions or their length needs that measured again, with
 * `top_logprobs`.
 */
const SEED = 2;
const WIDTH = 128;
const HIDDEN_WIDTH = 256;
const HEADS = 4;
const LAYERS = 2;

const WRITES = Buffer.from("abcdefghijklmnopqrstuvwxyz \n");
const TURN_MARKS = ["<|user|>", "<|assistant|>", "<|end|>"];
const TEMPLATE =
  "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}" +
  "{% if add_generation_prompt %}<|assistant|>{% endif %}";
const ORDINARY_TOKEN = 1;
const CONTROL_TOKEN = 3;

export function tinyModel() {
  const bytes = byteTokens();
  // llama.cpp refuses a tokenizer with no merge. This one joins two bytes that no text here contains.
  const merge = [bytes[0], bytes[1]];
  const tokens = [...bytes, merge.join(""), ...TURN_MARKS];
  const types = tokens.map((token) => (TURN_MARKS.includes(token) ? CONTROL_TOKEN : ORDINARY_TOKEN));
  const metadata = [
    ["general.architecture", "string", "llama"],
    ["llama.context_length", "uint32", CONTEXT],
    ["llama.embedding_length", "uint32", WIDTH],
    ["llama.feed_forward_length", "uint32", HIDDEN_WIDTH],
    ["llama.block_count", "uint32", LAYERS],
    ["llama.attention.head_count", "uint32", HEADS],
    ["llama.attention.layer_norm_rms_epsilon", "float32", 1e-5],
    ["tokenizer.ggml.model", "string", "gpt2"],
    ["tokenizer.ggml.pre", "string", "gpt-2"],
    ["tokenizer.ggml.tokens", "string", tokens],
    ["tokenizer.ggml.token_type", "int32", types],
    ["tokenizer.ggml.merges", "string", [merge.join(" ")]],
    ["tokenizer.ggml.bos_token_id", "uint32", tokens.indexOf("<|end|>")],
    ["tokenizer.ggml.eos_token_id", "uint32", tokens.indexOf("<|end|>")],
    ["tokenizer.ggml.add_bos_token", "bool", false],
    ["tokenizer.chat_template", "string", TEMPLATE],
  ];
  return encodeGguf(metadata, tensorsFor(tokens.length));
}

/** GPT-2's tokenizer names a visible byte by its Latin-1 character, and the others by the characters from U+0100. */
function byteTokens() {
  let next = 0x100;
  return Array.from({ length: 256 }, (_, byte) => {
    const character = String.fromCharCode(byte);
    return /[!-~¡-¬®-ÿ]/.test(character) ? character : String.fromCharCode(next++);
  });
}

function tensorsFor(vocabulary) {
  const random = seededRandom(SEED);
  const norm = (name) => ({ name: `${name}.weight`, shape: [WIDTH], values: Array(WIDTH).fill(1) });
  /** A row makes its input about `gainOf(row)` times as large. */
  const matrix = (name, columns, rows, gainOf = () => 1) => ({
    name: `${name}.weight`,
    shape: [columns, rows],
    values: Array.from(
      { length: columns * rows },
      (_, at) => random() * Math.sqrt(3 / columns) * gainOf(Math.floor(at / columns)),
    ),
  });
  const layer = (_, at) => [
    norm(`blk.${at}.attn_norm`),
    // Sharp attention keeps the model from settling into one repeated word.
    matrix(`blk.${at}.attn_q`, WIDTH, WIDTH, () => 2),
    matrix(`blk.${at}.attn_k`, WIDTH, WIDTH, () => 2),
    matrix(`blk.${at}.attn_v`, WIDTH, WIDTH),
    matrix(`blk.${at}.attn_output`, WIDTH, WIDTH),
    norm(`blk.${at}.ffn_norm`),
    matrix(`blk.${at}.ffn_gate`, WIDTH, HIDDEN_WIDTH),
    matrix(`blk.${at}.ffn_up`, WIDTH, HIDDEN_WIDTH),
    matrix(`blk.${at}.ffn_down`, HIDDEN_WIDTH, WIDTH),
  ];
  // Every other token scores zero, and so loses to the best of these.
  const outputGain = (token) => (token === 0x20 ? 8 : token < 256 && WRITES.includes(token) ? 4 : 0);
  return [
    matrix("token_embd", WIDTH, vocabulary, () => 6),
    ...Array.from({ length: LAYERS }, layer).flat(),
    norm("output_norm"),
    matrix("output", WIDTH, vocabulary, outputGain),
  ];
}

/** Numbers in [-1, 1), from a xorshift generator. */
function seededRandom(seed) {
  let state = seed;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return state / 2 ** 31;
  };
}
