// Which part of the run is in view, and where that puts a time or a row on the canvas.
// @ts-check

const [RIGHT, TOP, GROUP_GAP, SHORTEST_SPAN] = [8, 22, 5, 20];
const [LOWEST_ROW, TALLEST_ROW, TALLEST_CANVAS] = [3, 64, 620];
const FITTING_ROW = Math.max(LOWEST_ROW, Math.min(40, Math.floor(520 / groupOfRow.length)));

const canvas = element("timeline", HTMLCanvasElement);
const viewport = element("viewport", HTMLElement);

/** Asking the browser for a size makes it lay the page out, so the sizes are read once for each frame. */
const view = {
  from: 0,
  span: packed.length,
  rowHeight: FITTING_ROW,
  /** By row, and for the end, how far down it starts. */
  tops: [TOP],
  scrolled: 0,
  /** The width of the rows' names, and then that of the boxes. */
  left: 0,
  width: 1,
  height: 1,
  /** @type {ReturnType<typeof linksOf> | undefined} */
  selected: undefined,
};

const layRowsOut = () => {
  view.tops = [TOP];
  groupOfRow.forEach((group, row) => {
    view.tops.push(view.tops[row] + view.rowHeight + (groupOfRow[row + 1] === group ? 0 : GROUP_GAP));
  });
  const all = view.tops[groupOfRow.length];
  view.height = Math.min(all, TALLEST_CANVAS);
  element("rows", HTMLElement).style.height = `${all}px`;
  viewport.style.height = canvas.style.height = `${view.height}px`;
};

const measure = () => {
  const all = canvas.clientWidth;
  view.left = all < 600 ? 84 : 170;
  view.width = Math.max(1, all - view.left - RIGHT);
  view.scrolled = viewport.scrollTop;
};

/** @param {number} time */
const xOf = (time) => view.left + ((time - view.from) / view.span) * view.width;
/** @param {number} x */
const timeAt = (x) => view.from + ((x - view.left) / view.width) * view.span;
/** @param {number} row */
const yOf = (row) => view.tops[row] - view.scrolled;
/** @param {number} row */
const middleOf = (row) => yOf(row) + view.rowHeight / 2 - 1;
/**
 * The first row that reaches below `y`.
 * @param {number} y
 */
const rowAt = (y) => firstWhere(0, groupOfRow.length, (row) => yOf(row) + view.rowHeight > y);
/** The height of a row's boxes. */
const boxHeight = () => view.rowHeight - (view.rowHeight > 5 ? 2 : 0);

/** @param {number} from @param {number} span */
const setTimes = (from, span) => {
  // Times are doubles, so a view cannot be ever so small a part of the run.
  view.span = Math.min(packed.length, Math.max(SHORTEST_SPAN, packed.length / 1e12, span));
  view.from = Math.max(0, Math.min(packed.length - view.span, from));
};

/** @param {number} factor */
const zoomTime = (factor, about = view.from + view.span / 2) => {
  const share = (about - view.from) / view.span;
  setTimes(view.from, view.span * factor);
  setTimes(about - share * view.span, view.span);
};

/**
 * Keeps the row at the height `y` where it is.
 * @param {number} factor
 */
const zoomRows = (factor, y = view.height / 2) => {
  const row = Math.min(rowAt(y), groupOfRow.length - 1);
  const height = factor > 1 ? Math.ceil(view.rowHeight * factor) : Math.floor(view.rowHeight * factor);
  view.rowHeight = Math.max(LOWEST_ROW, Math.min(TALLEST_ROW, height));
  layRowsOut();
  viewport.scrollTop = view.tops[row] + view.rowHeight / 2 - y;
  measure();
};

/**
 * Brings a thing into view, and zooms in if it could not be made out.
 * @param {number} thing
 */
const reveal = (thing) => {
  const { start, end, toRow } = placeOf(thing);
  const isSpeck = thing < packed.tasks && end > start && (end - start) * view.width < view.span * 2;
  if (isSpeck || end < view.from || start > view.from + view.span) {
    const span = isSpeck ? ((end - start) * view.width) / 16 : view.span;
    setTimes((start + end - span) / 2, span);
  }
  if (yOf(toRow) < TOP || yOf(toRow) + view.rowHeight > view.height) {
    viewport.scrollTop = view.tops[toRow] - view.height / 2;
  }
};

/**
 * A time, with the digits that tell it from one `step` away.
 * @param {number} ns
 */
const timeText = (ns, step = ns / 1000) => {
  const power = Math.max(0, Math.min(3, Math.floor(Math.log10(Math.max(ns, step, 1)) / 3)));
  const decimals = Math.max(0, Math.min(3 * power, Math.ceil(3 * power - Math.log10(step) - 1e-9)));
  return `${(ns / 1000 ** power).toFixed(decimals)} ${["ns", "µs", "ms", "s"][power]}`;
};
