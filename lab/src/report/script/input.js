// The pointer, the keys and the buttons.
// @ts-check

/** A press that moves no further is a click. A finger also selects what is so near. */
const [CLICK_REACH, FINGER_REACH] = [4, 10];

const tip = element("tip", HTMLElement);
const details = element("details", HTMLElement);

/**
 * Where a mouse is on the canvas, and on the screen.
 * @type {{x: number, y: number, clientX: number, clientY: number} | undefined}
 */
let pointer;
/**
 * A press that has not ended, with the time that it has hold of.
 * @type {{x: number, time: number, hasMoved: boolean} | undefined}
 */
let press;
/** The stretch of the critical path that was last stepped to. */
let chainLink = -1;
let pendingFrame = 0;

/** @param {number} x @param {number} y @param {number[][]} ends */
const distanceFromLine = (x, y, [[tailX, tailY], [headX, headY]]) => {
  const [alongX, alongY] = [headX - tailX, headY - tailY];
  const share = Math.max(0, Math.min(1, ((x - tailX) * alongX + (y - tailY) * alongY) / (alongX ** 2 + alongY ** 2 || 1)));
  return Math.hypot(x - tailX - share * alongX, y - tailY - share * alongY);
};

/**
 * What is at a point, or within `reach` beside it: the topmost item, or else an arrow. An arrow that passes right
 * through the point comes first.
 * @param {number} x @param {number} y @param {number} reach @returns {{thing?: number, item?: number, row: number} | undefined}
 */
const pick = (x, y, reach) => {
  if (x < view.left || y < TOP) return undefined;
  const row = rowAt(y);
  let [arrow, distance] = [-1, Math.max(reach, CLICK_REACH)];
  for (const drawn of drawnArrows) {
    const own = distanceFromLine(x, y, endsOf(packed.tasks + drawn));
    if (own < distance) [arrow, distance] = [drawn, own];
  }
  const onArrow = arrow < 0 ? undefined : { thing: packed.tasks + arrow, row };
  if (distance < 1.5 && drawnArrows.length < MOST_ARROWS) return onArrow;
  const tracks = y >= yOf(row) ? (tracksOfRow[row] ?? []).filter((track) => track.layer !== STEALS) : [];
  for (const track of tracks.reverse().filter((track) => y >= bandOf(track)[0] || view.rowHeight < 12)) {
    for (const beside of [0.5, reach]) {
      const item = firstWhere(track.from, track.to, (own) => endOfItem(own) >= timeAt(x - beside));
      if (item === track.to || items.start[item] > timeAt(x + beside)) continue;
      return items.name[item] >= 0 ? { thing: items.id[item], row } : (onArrow ?? { item, row });
    }
  }
  return onArrow;
};

const updateTip = () => {
  const picked = pointer && !press?.hasMoved ? pick(pointer.x, pointer.y, 0.5) : undefined;
  const lines = picked?.thing !== undefined ? linesOf(picked.thing) : picked?.item !== undefined ? linesOfSpan(picked.item, picked.row) : [];
  tip.textContent = lines.join("\n");
  tip.hidden = !lines.length;
  if (!pointer || tip.hidden) return;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(pointer.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
};

/** What is under the pointer changes with the view, so the tooltip follows every frame. */
const redraw = () => {
  draw();
  updateTip();
};

const redrawSoon = () => {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(redraw);
};

/** @param {number | undefined} thing */
const choose = (thing) => {
  view.selected = thing === undefined ? undefined : linksOf(thing);
  details.hidden = !view.selected;
  details.replaceChildren(...(view.selected ? detailsOf(view.selected) : []));
  redrawSoon();
};

/** @param {number | undefined} thing */
const goTo = (thing) => {
  if (thing === undefined) return;
  reveal(thing);
  choose(thing);
};

/**
 * Steps on from the selection, or else starts at one of the path's ends.
 * @param {1 | -1} direction
 */
const stepOnChain = (direction) => {
  const [own, length] = [view.selected?.thing, chain.thing.length];
  if (own === undefined) {
    chainLink = direction > 0 ? -1 : length;
  } else if (chain.thing[chainLink] !== own) {
    const later = firstWhere(0, length, (link) => chain.start[link] > placeOf(own).start);
    chainLink = linkOfThing.get(own) ?? later - (direction > 0 ? 1 : 0);
  }
  let link = chainLink + direction;
  while (own !== undefined && chain.thing[link] === own) link += direction;
  if (link < 0 || link >= length) return;
  chainLink = link;
  showsChain.checked = true;
  goTo(chain.thing[link]);
};

/**
 * The outermost task of a row that is nearest a time; or the one so many `further` along from that.
 * @param {number} row @param {number} time
 */
const taskNear = (row, time, further = 0) => {
  const track = tracksOfRow[row]?.find((track) => track.layer === TASKS);
  if (!track) return undefined;
  const nearest = Math.min(track.to - 1, firstWhere(track.from, track.to, (item) => endOfItem(item) > time));
  for (let item = nearest + further; item >= track.from && item < track.to; item += further || -1) {
    if (items.name[item] >= 0) return items.id[item];
  }
  return undefined;
};

/**
 * The first task near a time in the rows from `row` on.
 * @param {number} row @param {1 | -1} direction @param {number} time
 */
const taskInRowsFrom = (row, direction, time) => {
  for (; row >= 0 && row < groupOfRow.length; row += direction) {
    const task = taskNear(row, time);
    if (task !== undefined) return task;
  }
  return undefined;
};

/**
 * Moves the selection, or else the view.
 * @param {-1 | 0 | 1} across @param {-1 | 0 | 1} down
 */
const move = (across, down) => {
  if (!view.selected) {
    viewport.scrollTop += (down * view.height) / 5;
    return setTimes(view.from + (across * view.span) / 5, view.span);
  }
  const { start, end, toRow } = placeOf(view.selected.thing);
  const middle = (start + end) / 2;
  goTo(down ? taskInRowsFrom(toRow + down, down, middle) : taskNear(toRow, middle, across));
};

const showAll = () => {
  setTimes(0, packed.length);
  view.rowHeight = FITTING_ROW;
  layRowsOut();
};

/**
 * Zooming keeps the selection where it is.
 * @param {number} factor
 */
const zoomAtSelection = (factor) => {
  const time = view.selected && placeOf(view.selected.thing).start;
  zoomTime(factor, time !== undefined && time >= view.from && time <= view.from + view.span ? time : undefined);
};

/** @param {number} factor */
const zoomRowsAtSelection = (factor) => zoomRows(factor, view.selected && middleOf(placeOf(view.selected.thing).toRow));

/** @type {Record<string, () => void>} */
const KEYS = {
  ArrowLeft: () => move(-1, 0),
  ArrowRight: () => move(1, 0),
  ArrowUp: () => move(0, -1),
  ArrowDown: () => move(0, 1),
  "+": () => zoomAtSelection(0.5),
  "=": () => zoomAtSelection(0.5),
  "-": () => zoomAtSelection(2),
  "]": () => zoomRowsAtSelection(2),
  "[": () => zoomRowsAtSelection(0.5),
  n: () => stepOnChain(1),
  p: () => stepOnChain(-1),
  b: () => goTo(view.selected?.predecessors[0]),
  Enter: () => goTo(view.selected?.thing ?? taskInRowsFrom(rowAt(TOP), 1, view.from + view.span / 2)),
  Escape: () => choose(undefined),
};
const BUTTONS = { in: KEYS["+"], out: KEYS["-"], taller: KEYS["]"], shorter: KEYS["["], later: KEYS.n, earlier: KEYS.p, all: showAll };

canvas.addEventListener("keydown", (event) => {
  // Some keyboards need AltGr for a bracket, and that may count as Ctrl and Alt.
  if (event.metaKey || event.ctrlKey !== event.altKey && !"[]".includes(event.key) || !(event.key in KEYS)) return;
  event.preventDefault();
  KEYS[event.key]();
  redrawSoon();
});

for (const [id, act] of Object.entries(BUTTONS)) {
  element(id, HTMLButtonElement).addEventListener("click", () => {
    act();
    redrawSoon();
  });
}

// The wheel alone is the page's, unless it turns sideways.
canvas.addEventListener("wheel", (event) => {
  const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
  if (event.ctrlKey || event.metaKey) zoomTime(1.003 ** down, timeAt(event.offsetX));
  else if (event.altKey) zoomRows(down < 0 ? 1.25 : 0.8, event.offsetY);
  else if (Math.abs(across) > Math.abs(down)) setTimes(view.from + (across * view.span) / view.width, view.span);
  else return;
  event.preventDefault();
  redrawSoon();
}, { passive: false });

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  press = { x: event.offsetX, time: timeAt(event.offsetX), hasMoved: false };
  canvas.setPointerCapture(event.pointerId);
});

canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y, clientX, clientY, pointerType }) => {
  pointer = pointerType === "touch" ? undefined : { x, y, clientX, clientY };
  if (press && (press.hasMoved ||= Math.abs(x - press.x) > CLICK_REACH)) {
    setTimes(view.from + press.time - timeAt(x), view.span);
    redrawSoon();
  }
  updateTip();
});

canvas.addEventListener("pointerup", ({ offsetX, offsetY, pointerType }) => {
  if (press && !press.hasMoved) choose(pick(offsetX, offsetY, pointerType === "touch" ? FINGER_REACH : CLICK_REACH)?.thing);
});

canvas.addEventListener("lostpointercapture", () => {
  press = undefined;
  updateTip();
});

const forgetPointer = () => {
  pointer = undefined;
  updateTip();
};
canvas.addEventListener("pointerleave", forgetPointer);
addEventListener("scroll", forgetPointer);

details.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement) || !target.dataset.thing) return;
  goTo(Number(target.dataset.thing));
  // The button that had the focus is gone.
  canvas.focus({ preventScroll: true });
});

viewport.addEventListener("scroll", redrawSoon);
for (const control of [colourBy, showsChain, showsTransfers]) control.addEventListener("change", redraw);
addEventListener("resize", redraw);
layRowsOut();
draw();
