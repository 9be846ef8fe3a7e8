/** Writes GGUF version 3, the format of llama.cpp's model files, with no more types than a tiny model needs. */

const VERSION = 3;
/** The format's default. The tensors' data, and each tensor in it, start at a multiple of this. */
const ALIGNMENT = 32;
const LIST = 9;
const FLOAT32_TENSOR = 0;

function fixed(size, write) {
  return (value) => {
    const bytes = Buffer.alloc(size);
    write(bytes, value);
    return bytes;
  };
}

const uint32 = fixed(4, (bytes, value) => bytes.writeUInt32LE(value));
const uint64 = fixed(8, (bytes, value) => bytes.writeBigUInt64LE(BigInt(value)));
const string = (text) => Buffer.concat([uint64(Buffer.byteLength(text)), Buffer.from(text)]);

const TYPES = {
  uint32: { code: 4, encode: uint32 },
  int32: { code: 5, encode: fixed(4, (bytes, value) => bytes.writeInt32LE(value)) },
  float32: { code: 6, encode: fixed(4, (bytes, value) => bytes.writeFloatLE(value)) },
  bool: { code: 7, encode: (value) => Buffer.from([Number(value)]) },
  string: { code: 8, encode: string },
};

/**
 * `metadata` has a `[key, type, value]` for each entry, whose value may be a list of that type. A tensor is
 * `{ name, shape, values }`, and its shape starts with the length of a row.
 */
export function encodeGguf(metadata, tensors) {
  const data = tensors.map(({ values }) => padded(Buffer.concat(values.map(TYPES.float32.encode))));
  const header = [Buffer.from("GGUF"), uint32(VERSION), uint64(tensors.length), uint64(metadata.length)];
  header.push(...metadata.map(encodeEntry));
  let offset = 0;
  for (const [at, { name, shape }] of tensors.entries()) {
    header.push(string(name), uint32(shape.length), ...shape.map(uint64));
    header.push(uint32(FLOAT32_TENSOR), uint64(offset));
    offset += data[at].length;
  }
  return Buffer.concat([padded(Buffer.concat(header)), ...data]);
}

function encodeEntry([key, type, value]) {
  const { code, encode } = TYPES[type];
  const typed = Array.isArray(value)
    ? [uint32(LIST), uint32(code), uint64(value.length), ...value.map(encode)]
    : [uint32(code), encode(value)];
  return Buffer.concat([string(key), ...typed]);
}

function padded(bytes) {
  return Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);
}
