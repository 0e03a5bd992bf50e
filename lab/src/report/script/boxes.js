// Draws the rows' boxes. Each track is first worked out as one line of pixels, and then stretched to its height. So the
// browser gets a call for each track, however many tasks that has.
// @ts-check

const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const colourBy = element("colour", HTMLSelectElement);

/** @param {string} name */
const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/**
 * A colour as a pixel holds it, without its opacity.
 * @param {number[]} parts
 */
const pixelOf = ([red, green, blue]) => (blue << 16) | (green << 8) | red;
/** @param {string} name */
const pixelNamed = (name) => pixelOf([1, 3, 5].map((at) => parseInt(css(name).slice(at, at + 2), 16)));

const KIND_PIXELS = [...Array(9).keys()].map((kind) => pixelNamed(`kind${kind}`)).concat(pixelNamed("other"));
const DARK_KINDS = [7, 8];
const SPAN_STYLES = [
  ["asleep", "sleep"], ["submitting", "submit"], ["half of a join", "other"], ["steal", "ink"],
  ["polling a deferred task", "deferred"], ["waiting for a device", "between"], ["holding a permit", "permit"],
  ["upload", "copy"], ["download", "copy"], ["spill", "ink"],
].map(([name, colour]) => ({ name, pixel: pixelNamed(colour) }));
/** From red through yellow to blue, as in the legend. */
const LOCAL_PIXELS = [...Array(101).keys()].map((percent) => {
  const [end, weight] = [percent < 50 ? [213, 94, 0] : [0, 114, 178], Math.abs(percent - 50) / 50];
  return pixelOf([240, 228, 66].map((middle, at) => Math.round(middle + weight * (end[at] - middle))));
});

/** @param {number} item @param {boolean} byKind */
const pixelOfItem = (item, byKind) => {
  const name = items.name[item];
  if (name < 0) return SPAN_STYLES[-1 - name].pixel;
  if (byKind) return KIND_PIXELS[colourOfName[name]];
  return items.local[item] === NO_BYTES ? KIND_PIXELS[9] : LOCAL_PIXELS[items.local[item]];
};

/**
 * The top and the height of a track's boxes. Nested tasks lie inside their parents.
 * @param {Track} track
 */
const bandOf = (track) => {
  const inset = boxHeight() * (track.layer === STEALS ? 0.75 : Math.max(0, track.layer - TASKS) * 0.25);
  return [yOf(track.row) + inset, boxHeight() - inset];
};

/**
 * The first item after `item` that does not lie within the pixel that ends at the time `limit`.
 * @param {number} item @param {number} end @param {number} limit @param {number} pixel
 */
const afterPixel = (item, end, limit, pixel) => {
  const { start, took } = items;
  // The item that is sought is mostly near, so the search first widens.
  let [low, high] = [item + 1, item + 1];
  for (let step = 1; high < end && start[high] < limit && start[high] + took[high] <= limit + pixel; step *= 2) {
    low = high + 1;
    high = Math.min(end, high + step);
  }
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (start[middle] < limit && start[middle] + took[middle] <= limit + pixel) low = middle + 1;
    else high = middle;
  }
  return low;
};

/**
 * Fills a `line` of pixels, and adds the items that are wide enough for a name to `named`.
 * @param {Track} track @param {Int32Array} line @param {number[]} named @param {boolean} byKind
 */
const traceTrack = (track, line, named, byKind) => {
  const { start, took } = items;
  const [from, pixel, width] = [view.from, view.span / view.width, line.length];
  /** @param {number} time */
  const firstAt = (time) => firstWhere(track.from, track.to, (item) => endOfItem(item) >= time);
  let item = firstAt(from);
  // Steals would bury the tasks, unless there is room to see both.
  if (track.layer === STEALS && (view.rowHeight < 8 || firstAt(from + view.span) - item > width / 8)) return;
  const faintest = track.layer === SPANS ? 0 : 0.15;
  while (item < track.to) {
    const x = Math.max(0, (start[item] - from) / pixel);
    if (x >= width) break;
    const right = Math.min(width, (start[item] + took[item] - from) / pixel);
    if (right - x >= 1 || track.layer === STEALS) {
      const colour = pixelOfItem(item, byKind) | (255 << 24);
      const first = Math.round(x);
      const end = Math.max(first + 1, Math.round(right) - (right - x > 4 && track.layer !== SPANS ? 1 : 0));
      for (let at = first; at < end && at < width; at++) line[at] = colour;
      if (items.name[item] >= 0 && right - x > 40) named.push(item);
      item++;
      continue;
    }
    // All that lies in this pixel is drawn at once, as strongly as it fills it.
    const at = Math.floor(x);
    const next = afterPixel(item, track.to, from + (at + 1) * pixel, pixel);
    const filled = tookBefore[next] - tookBefore[item];
    let middle = item;
    for (let high = next - 1; middle < high; ) {
      const probe = (middle + high) >>> 1;
      if (tookBefore[probe + 1] >= tookBefore[item] + filled / 2) high = probe;
      else middle = probe + 1;
    }
    const opacity = Math.min(255, (line[at] >>> 24) + Math.round(255 * Math.max(faintest, filled / pixel)));
    line[at] = pixelOfItem(middle, byKind) | (opacity << 24);
    item = next;
  }
};

const lines = document.createElement("canvas");

/**
 * Draws the rows that are in view, at some `strength`. Returns a function that then writes their tasks' names.
 * @param {number} strength
 */
const drawBoxes = (strength) => {
  const tracks = tracksOfRow.slice(rowAt(TOP), rowAt(view.height) + 1).flat();
  const byKind = colourBy.value === "kind";
  const image = new ImageData(Math.ceil(view.width), Math.max(1, tracks.length));
  const named = tracks.map((track, index) => {
    /** @type {number[]} */
    const wide = [];
    traceTrack(track, new Int32Array(image.data.buffer, 4 * index * image.width, image.width), wide, byKind);
    return wide;
  });
  [lines.width, lines.height] = [image.width, image.height];
  lines.getContext("2d")?.putImageData(image, 0, 0);
  context.imageSmoothingEnabled = false;
  context.globalAlpha = strength;
  tracks.forEach((track, index) => {
    const [y, height] = bandOf(track);
    context.drawImage(lines, 0, index, image.width, 1, view.left, y, image.width, height);
  });
  context.globalAlpha = 1;
  return () => tracks.forEach((track, index) => drawNames(track, named[index], byKind && strength === 1));
};

/** @param {Track} track @param {number[]} wide @param {boolean} mayBeDark */
const drawNames = (track, wide, mayBeDark) => {
  const [y, height] = bandOf(track);
  if (height < 12) return;
  for (const item of wide) {
    const x = Math.max(view.left, xOf(items.start[item]));
    const room = Math.min(view.left + view.width, xOf(endOfItem(item))) - x - 6;
    context.fillStyle = mayBeDark && DARK_KINDS.includes(colourOfName[items.name[item]]) ? "#fff" : "#000";
    context.fillText(packed.names[items.name[item]].slice(0, Math.floor(room / 7)), x + 3, y + 7, room);
  }
};
