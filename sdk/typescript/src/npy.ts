/** Typed arrays to and from npy, the form in which the file routes take and give numbers. */

const TYPES = {
  "<f8": Float64Array,
  "<f4": Float32Array,
  "<i4": Int32Array,
  "<i8": BigInt64Array,
};
const MAGIC = [0x93, 0x4e, 0x55, 0x4d, 0x50, 0x59];
const ALIGNMENT = 64;

export type Numbers = Float64Array | Float32Array | Int32Array | BigInt64Array;

export interface NdArray {
  data: Numbers;
  shape: number[];
  /** `C` has the last index fastest, and `F` the first. */
  order: "C" | "F";
}

function count(shape: readonly number[]): number {
  if (!shape.every((length) => Number.isSafeInteger(length) && length >= 0)) {
    throw new RangeError(`[${shape}] is not a shape`);
  }
  return shape.reduce((product, length) => product * length, 1);
}

/** A body for a file route. With no `shape`, the array is flat. */
export function toNpy(
  data: Numbers,
  shape: readonly number[] = [data.length],
  order: "C" | "F" = "C",
): Blob {
  // By name, since an array from another realm fails `instanceof`.
  const type = Object.entries(TYPES).find(([, { name }]) => name === data[Symbol.toStringTag]);
  if (!type) {
    throw new TypeError("expected a Float64Array, Float32Array, Int32Array or BigInt64Array");
  }
  if (count(shape) !== data.length) {
    throw new RangeError(`shape [${shape}] does not hold ${data.length} numbers`);
  }
  const axes = shape.map((length) => `${length},`).join("");
  const isFortran = order === "F" ? "True" : "False";
  const facts = `{'descr': '${type[0]}', 'fortran_order': ${isFortran}, 'shape': (${axes})}`;
  const length = Math.ceil((10 + facts.length + 1) / ALIGNMENT) * ALIGNMENT - 10;
  const start = new Uint8Array([...MAGIC, 1, 0, length & 0xff, length >> 8]);
  // A Blob takes no shared memory.
  const own = data.buffer instanceof ArrayBuffer ? data : data.slice();
  return new Blob([start, facts.padEnd(length - 1), "\n", own as BlobPart]);
}

/** Reads little-endian f64, f32, i32 or i64. The result shares the memory of an `ArrayBuffer`. */
export async function fromNpy(file: Blob | ArrayBuffer): Promise<NdArray> {
  const buffer = "arrayBuffer" in file ? await file.arrayBuffer() : file;
  const bytes = new Uint8Array(buffer);
  if (bytes.length < 12 || MAGIC.some((byte, at) => bytes[at] !== byte)) {
    throw new TypeError("the file is not npy");
  }
  const view = new DataView(buffer);
  const start = bytes[6] === 1 ? 10 : 12;
  const end = start + (bytes[6] === 1 ? view.getUint16(8, true) : view.getUint32(8, true));
  const header = new TextDecoder().decode(bytes.subarray(start, end));
  const descr = /'descr':\s*'([^']*)'/.exec(header)?.[1] ?? "";
  const axes = /'shape':\s*\(([^)]*)\)/.exec(header)?.[1];
  if (!Object.hasOwn(TYPES, descr) || axes === undefined) {
    throw new TypeError(`expected npy of ${Object.keys(TYPES).join(", ")}`);
  }
  const Type = TYPES[descr as keyof typeof TYPES];
  const shape = axes.split(",").filter((axis) => axis.trim()).map(Number);
  if (end + count(shape) * Type.BYTES_PER_ELEMENT !== bytes.length) {
    throw new RangeError(`the file's length does not fit its shape [${shape}]`);
  }
  const isAligned = end % Type.BYTES_PER_ELEMENT === 0;
  const data = isAligned ? new Type(buffer, end) : new Type(buffer.slice(end));
  return { data, shape, order: /'fortran_order':\s*True/.test(header) ? "F" : "C" };
}
