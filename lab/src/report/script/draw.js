// Draws a frame: the axis, the boxes, the arrows, the critical path and the selection.
// @ts-check

/** With more arrows in view than this, only every so many is drawn. */
const MOST_ARROWS = 300;
/** A selection has arrows to at most so many of its predecessors, and of its successors. */
const MOST_LINKS = 200;
const [INK, FAINT, GRID, TRANSFER, DEFERRED, CHOSEN] = ["ink", "faint", "line", "transfer", "deferred", "chosen"].map(css);

const showsChain = element("critical", HTMLInputElement);
const showsTransfers = element("transfers", HTMLInputElement);

/**
 * The arrows of the last frame.
 * @type {number[]}
 */
let drawnArrows = [];

/**
 * An `x` that is not so far out of view that the browser would draw it wrongly.
 * @param {number} time
 */
const boundedX = (time) => Math.max(-1e5, Math.min(1e5, xOf(time)));

/**
 * Adds a line with a head to the path.
 * @param {number[]} from @param {number[]} to
 */
const traceArrow = ([x, y], [toX, toY]) => {
  const angle = Math.atan2(toY - y, toX - x);
  context.moveTo(x, y);
  context.lineTo(toX, toY);
  for (const side of [-0.45, 0.45]) {
    context.moveTo(toX - 6 * Math.cos(angle + side), toY - 6 * Math.sin(angle + side));
    context.lineTo(toX, toY);
  }
};

/**
 * Where a thing starts and ends on the canvas.
 * @param {number} thing
 */
const endsOf = (thing) => {
  const { start, end, fromRow, toRow } = placeOf(thing);
  return [[boundedX(start), middleOf(fromRow)], [boundedX(end), middleOf(toRow)]];
};

/** @param {string} colour @param {number} width @param {() => void} trace */
const stroke = (colour, width, trace) => {
  [context.strokeStyle, context.lineWidth] = [colour, width];
  context.beginPath();
  trace();
  context.stroke();
};

const drawArrows = () => {
  const [to, firstRow, lastRow] = [view.from + view.span, rowAt(TOP), rowAt(view.height)];
  const wantsTransfers = showsTransfers.checked;
  const { start, end, fromRow, toRow, isDeferral } = arrows;
  /** @type {number[]} */
  const inView = [];
  for (let arrow = 0; arrow < start.length; arrow++) {
    if (end[arrow] < view.from || start[arrow] > to || !(wantsTransfers || isDeferral[arrow])) continue;
    if (Math.max(fromRow[arrow], toRow[arrow]) >= firstRow && Math.min(fromRow[arrow], toRow[arrow]) <= lastRow) inView.push(arrow);
  }
  const stride = Math.max(1, inView.length / MOST_ARROWS);
  drawnArrows = Array.from({ length: Math.min(inView.length, MOST_ARROWS) }, (_, nth) => inView[Math.floor(nth * stride)]);
  element("thinned", HTMLOutputElement).value =
    stride > 1 ? `${MOST_ARROWS} of ${inView.length} arrows are drawn; zoom in for all` : "";
  context.globalAlpha = view.selected ? 0.25 : stride > 1 ? 0.4 : 0.9;
  for (const arrow of drawnArrows) {
    const [tail, head] = endsOf(packed.tasks + arrow);
    stroke(isDeferral[arrow] ? DEFERRED : TRANSFER, 1, () => traceArrow(tail, head));
  }
  context.globalAlpha = 1;
};

/**
 * Fills a stretch of a task with its colour.
 * @param {number} task @param {number} row @param {number} x @param {number} right
 */
const fillTask = (task, row, x, right) => {
  const pixel = pixelOfItem(itemOfTask[task], colourBy.value === "kind");
  context.fillStyle = `rgb(${pixel & 255} ${(pixel >> 8) & 255} ${pixel >> 16})`;
  context.fillRect(x, yOf(row), Math.max(1, right - x - 1), boxHeight());
};

/** Draws the chain as a line along the boxes' lower edge, clear of their names. */
const drawChain = () => {
  const length = chain.thing.length;
  stroke(INK, view.rowHeight > 8 ? 1.5 : 1, () => {
    let link = Math.max(0, firstWhere(0, length, (at) => chain.end[at] >= view.from) - 1);
    while (link < length) {
      const [row, x, right] = [chain.row[link], boundedX(chain.start[link]), boundedX(chain.end[link])];
      if (row >= 0) {
        fillTask(chain.thing[link], row, x, right);
        context.lineTo(x, yOf(row) + boxHeight() - 1);
        context.lineTo(right, yOf(row) + boxHeight() - 1);
      }
      if (chain.start[link] > view.from + view.span) break;
      const limit = timeAt(x + 1);
      link = firstWhere(link + 1, length, (at) => chain.end[at] >= limit);
    }
  });
};

/** @param {ReturnType<typeof linksOf>} selected */
const drawSelection = ({ thing, predecessors, successors }) => {
  const [earlier, later] = [predecessors, successors].map((things) => things.slice(0, MOST_LINKS));
  for (const own of [...earlier, ...later, thing]) {
    const [tail, head] = endsOf(own);
    if (own < packed.tasks) fillTask(own, rowOfTask[own], tail[0], head[0]);
    else stroke(own === thing ? CHOSEN : TRANSFER, 2, () => traceArrow(tail, head));
  }
  const [tail, head] = endsOf(thing);
  stroke(INK, 1, () => {
    earlier.slice(1).forEach((own) => traceArrow(endsOf(own)[1], tail));
    later.forEach((own) => traceArrow(head, endsOf(own)[0]));
  });
  stroke(CHOSEN, 2, () => {
    earlier.slice(0, 1).forEach((own) => traceArrow(endsOf(own)[1], tail));
    if (thing < packed.tasks) context.rect(tail[0], yOf(rowOfTask[thing]), Math.max(2, head[0] - tail[0] - 1), boxHeight());
  });
};

const drawAxis = () => {
  const rough = (view.span * (view.width < 500 ? 70 : 130)) / view.width;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(1, power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10));
  for (let tick = Math.ceil(view.from / step); tick * step <= view.from + view.span; tick++) {
    const [x, text] = [Math.round(xOf(tick * step)), tick ? timeText(tick * step, step) : "0"];
    context.fillStyle = GRID;
    context.fillRect(x, 4, 1, view.height - 4);
    context.fillStyle = FAINT;
    if (x + 4 + context.measureText(text).width < view.left + view.width + RIGHT) context.fillText(text, x + 4, 10);
  }
};

const drawRowNames = () => {
  const isNarrow = view.left < 100;
  context.fillStyle = FAINT;
  for (let row = rowAt(TOP + 4), free = TOP; row < groupOfRow.length && yOf(row) < view.height; row++) {
    const group = groupOfRow[row];
    const y = Math.max(TOP + 6, yOf(row) + 6);
    if ((groupOfRow[row - 1] !== group || free === TOP) && y >= free) {
      const short = group.name.replace(/(rank|socket|zone) /g, (word) => word[0]);
      const idle = group.idle === null ? "" : `${Math.round(100 * group.idle)}% idle`;
      const hasTwoLines = group.rows * view.rowHeight >= 24;
      const room = view.left - 28;
      if (hasTwoLines || !idle) context.fillText(isNarrow ? short : group.name, 3, y, room);
      context.fillText(hasTwoLines ? idle : idle && `${short}: ${idle}`, 3, hasTwoLines ? y + 14 : y, room);
      free = y + 12;
    }
    const worker = view.rowHeight >= 12 && row < packed.workers && middleOf(row) > TOP ? `${row}` : "";
    context.fillText(worker, view.left - 5 - context.measureText(worker).width, middleOf(row));
  }
};

const draw = () => {
  measure();
  const [width, height] = [view.left + view.width + RIGHT, view.height].map((size) => Math.round(size * devicePixelRatio));
  [canvas.width, canvas.height] = [width, height];
  context.scale(devicePixelRatio, devicePixelRatio);
  [context.font, context.textBaseline] = ["12px system-ui, sans-serif", "middle"];
  drawAxis();
  drawRowNames();
  context.rect(view.left, TOP, view.width, view.height);
  context.clip();
  const writeNames = drawBoxes(showsChain.checked || view.selected ? 0.3 : 1);
  drawArrows();
  if (showsChain.checked) drawChain();
  if (view.selected) drawSelection(view.selected);
  writeNames();
  element("kind-legend", HTMLElement).hidden = colourBy.value !== "kind";
  element("locality-legend", HTMLElement).hidden = colourBy.value === "kind";
  const [first, last] = [view.from, view.from + view.span].map((time) => timeText(time, view.span / 100));
  element("range", HTMLOutputElement).value = `${view.from ? first : 0} to ${last}`;
};
