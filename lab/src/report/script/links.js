// What each thing waited for, and a task's data. These are unpacked only when first asked for.
// @ts-check

/** Reads the numbers that `packing.rs` calls varints. */
class Varints {
  /** @param {string} text */
  constructor(text) {
    this.bytes = new Uint8Array(unpack(text));
    this.at = 0;
  }

  next() {
    let [number, weight] = [0, 1];
    for (; this.bytes[this.at] >= 128; weight *= 128) number += (this.bytes[this.at++] - 128) * weight;
    return number + this.bytes[this.at++] * weight;
  }

  /** @template T @param {() => T} read */
  list(read) {
    const all = [];
    for (let left = this.next(); left > 0; left--) all.push(read());
    return all;
  }
}

/**
 * Reads a thing's record. Of its predecessors, the first ended last. `launch` and `outer` are −1 if it has none.
 * @param {Varints} numbers @param {number} thing
 */
const readRecord = (numbers, thing) => {
  const predecessors = numbers.list(() => {
    const near = numbers.next();
    return near % 2 ? thing + (near - 1) / 2 : thing - near / 2;
  });
  if (thing >= packed.tasks) return { predecessors, readyFor: 0, unsubmittedFor: 0, launch: -1, outer: -1, touches: [] };
  const [readyFor, unsubmittedFor, launch, outer] = [numbers.next(), numbers.next(), numbers.next() - 1, numbers.next() - 1];
  return { predecessors, readyFor, unsubmittedFor, launch, outer, touches: numbers.list(() => numbers.next()) };
};

const unpackLinks = () => {
  const records = new Varints(packed.links.records);
  const things = packed.tasks + arrows.start.length;
  const offsets = new Uint32Array(things);
  // A counting sort: the successors of a thing lie from its bound to the next one's.
  const bounds = new Uint32Array(things + 1);
  for (let thing = 0; thing < things; thing++) {
    offsets[thing] = records.at;
    for (const earlier of readRecord(records, thing).predecessors) bounds[earlier + 1]++;
  }
  for (let thing = 0; thing < things; thing++) bounds[thing + 1] += bounds[thing];
  const [successors, filled] = [new Uint32Array(bounds[things]), bounds.slice()];
  records.at = 0;
  for (let thing = 0; thing < things; thing++) {
    for (const earlier of readRecord(records, thing).predecessors) successors[filled[earlier]++] = thing;
  }
  const touches = [];
  for (const numbers = new Varints(packed.links.touches); numbers.at < numbers.bytes.length; ) {
    touches.push({ datum: numbers.next(), usage: numbers.next(), bytes: numbers.next(), home: numbers.next() });
  }
  return { records, offsets, bounds, successors, touches };
};

/** @type {ReturnType<typeof unpackLinks> | undefined} */
let unpackedLinks;

/** @param {number} thing */
const linksOf = (thing) => {
  const { records, offsets, bounds, successors, touches } = (unpackedLinks ??= unpackLinks());
  records.at = offsets[thing];
  const record = readRecord(records, thing);
  return {
    ...record,
    thing,
    successors: [...successors.subarray(bounds[thing], bounds[thing + 1])],
    data: record.touches.map((touch) => touches[touch]),
  };
};
