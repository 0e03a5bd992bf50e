// The trace's columns, unpacked. The script's files share one scope, and `make check` checks their types.
// @ts-check

/**
 * A range of the columns whose items share a row and a layer, in order of time.
 * @typedef {{row: number, layer: number, from: number, to: number}} Track
 * @typedef {{name: string, rows: number, idle: number | null}} Group
 */
/**
 * What `columns.rs` writes. Each string but a name is a little-endian array in base 64; times are in ns.
 * @typedef {{length: number, tasks: number, workers: number, groups: Group[], zones: string[], names: string[],
 *   colours: string, tracks: Track[], start: string, took: string, name: string, id: string, local: string,
 *   arrows: PackedArrows, links: PackedLinks, chain: PackedChain}} Packed
 * @typedef {{start: string, end: string, fromRow: string, toRow: string, fromRank: string, toRank: string,
 *   bytes: string, waiter: string, isDeferral: string, datum: string, data: string[]}} PackedArrows
 * @typedef {{records: string, touches: string}} PackedLinks
 * @typedef {{thing: string, start: string, end: string, row: string}} PackedChain
 */

const [SPANS, TASKS, STEALS, NO_BYTES] = [0, 1, 5, 255];

/** @template {HTMLElement} T @param {string} id @param {new () => T} type @returns {T} */
const element = (id, type) => {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${id}`);
};

/** @param {string} text */
const unpack = (text) => {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes.buffer;
};

/**
 * The first index of `low..high` for which `holds`, which holds for all after it too.
 * @param {number} low @param {number} high @param {(index: number) => boolean} holds
 */
const firstWhere = (low, high, holds) => {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
};

/** @type {Packed} */
const packed = JSON.parse(element("packed", HTMLScriptElement).text);

/** The boxes and ticks. A name below zero is no task's, but an index into `SPAN_STYLES`, from −1 down. */
const items = {
  start: new Float64Array(unpack(packed.start)),
  took: new Float32Array(unpack(packed.took)),
  name: new Int32Array(unpack(packed.name)),
  id: new Uint32Array(unpack(packed.id)),
  local: new Uint8Array(unpack(packed.local)),
};
/** By name, its kind's colour. */
const colourOfName = new Uint8Array(unpack(packed.colours));

/** Transfers, and deferred tasks' waits. A rank or a waiter that is not known is −1. */
const arrows = {
  start: new Float64Array(unpack(packed.arrows.start)),
  end: new Float64Array(unpack(packed.arrows.end)),
  fromRow: new Uint32Array(unpack(packed.arrows.fromRow)),
  toRow: new Uint32Array(unpack(packed.arrows.toRow)),
  fromRank: new Int32Array(unpack(packed.arrows.fromRank)),
  toRank: new Int32Array(unpack(packed.arrows.toRank)),
  bytes: new Float64Array(unpack(packed.arrows.bytes)),
  waiter: new Int32Array(unpack(packed.arrows.waiter)),
  isDeferral: new Uint8Array(unpack(packed.arrows.isDeferral)),
  datum: new Uint32Array(unpack(packed.arrows.datum)),
};

/** The stretches of the critical path, in order. One that is on no worker has the row −1. */
const chain = {
  thing: new Uint32Array(unpack(packed.chain.thing)),
  start: new Float64Array(unpack(packed.chain.start)),
  end: new Float64Array(unpack(packed.chain.end)),
  row: new Int32Array(unpack(packed.chain.row)),
};

/** By row, its group. */
const groupOfRow = packed.groups.flatMap((group) => Array.from({ length: group.rows }, () => group));
const [itemOfTask, rowOfTask] = [new Uint32Array(packed.tasks), new Uint32Array(packed.tasks)];
/** By item, the time in all the items before it. */
const tookBefore = new Float64Array(items.took.length + 1);
/** @type {Track[][]} */
const tracksOfRow = groupOfRow.map(() => []);
for (const track of packed.tracks) {
  if (track.layer <= STEALS) tracksOfRow[track.row].push(track);
  for (let item = track.from; item < track.to; item++) {
    tookBefore[item + 1] = tookBefore[item] + items.took[item];
    if (items.name[item] < 0) continue;
    itemOfTask[items.id[item]] = item;
    rowOfTask[items.id[item]] = track.row;
  }
}

/** @param {number} item */
const endOfItem = (item) => items.start[item] + items.took[item];

/**
 * When and where a thing starts and ends. A *thing* is a task, by its id; or an arrow, by its index plus the number of tasks.
 * @param {number} thing
 */
const placeOf = (thing) => {
  const arrow = thing - packed.tasks;
  if (arrow >= 0) {
    return { start: arrows.start[arrow], end: arrows.end[arrow], fromRow: arrows.fromRow[arrow], toRow: arrows.toRow[arrow] };
  }
  const [item, row] = [itemOfTask[thing], rowOfTask[thing]];
  return { start: items.start[item], end: endOfItem(item), fromRow: row, toRow: row };
};
