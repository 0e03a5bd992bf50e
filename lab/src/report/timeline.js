// Draws a report's timeline. Drawing takes a binary search for each pixel of each row, so its cost
// does not grow with the number of tasks. `make check` checks the types.
// @ts-check
"use strict";

/**
 * A range of the columns whose items share a row and a layer, in order of time.
 * @typedef {{row: number, layer: number, from: number, to: number}} Track
 */
/**
 * What `columns.rs` writes. Each string is a little-endian array in base 64; times are in ns.
 * @typedef {{length: number, workers: [number, number, number, number, number][], merged: boolean,
 *   names: string[], colours: string,
 *   tracks: Track[], start: string, took: string, name: string, id: string, local: string,
 *   chain: string, chainRows: string}} Packed
 */

(() => {
  const [SPANS, TASKS, STEALS, NO_BYTES] = [0, 1, 5, 255];
  const [LEFT, RIGHT, TOP, ZONE_GAP, SHORTEST_VIEW] = [170, 8, 22, 5, 20];

  /** @template {HTMLElement} T @param {string} id @param {new () => T} type @returns {T} */
  const find = (id, type) => {
    const element = document.getElementById(id);
    if (element instanceof type) return element;
    throw new Error(`the page has no ${id}`);
  };
  /** @param {string} text */
  const unpack = (text) => {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    return bytes.buffer;
  };
  /** @param {string} name */
  const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

  /** @type {Packed} */
  const packed = JSON.parse(find("packed", HTMLScriptElement).text);
  const [start, took] = [new Float64Array(unpack(packed.start)), new Float32Array(unpack(packed.took))];
  const [name, id] = [new Int32Array(unpack(packed.name)), new Uint32Array(unpack(packed.id))];
  const [local, colours] = [packed.local, packed.colours].map((text) => new Uint8Array(unpack(text)));
  const [chain, chainRows] = [packed.chain, packed.chainRows].map((text) => new Uint32Array(unpack(text)));
  const tookBefore = new Float64Array(took.length + 1);
  took.forEach((time, item) => (tookBefore[item + 1] = tookBefore[item] + time));

  const KIND_COLOURS = [...Array(9).keys()].map((kind) => css(`kind${kind}`)).concat(css("other"));
  const SPAN_STYLES = [
    ["asleep", css("sleep")], ["submitting", css("submit")], ["half of a join", css("other")],
    ["steal", "#000"], ["transfer", css("kind4")], ["waiting for a device", css("between")],
    ["holding a permit", css("kind2")], ["upload", css("kind4")], ["download", css("kind4")], ["spill", "#000"],
  ];
  const LOCAL_COLOURS = [...Array(101).keys()].map((percent) => {
    const [end, weight] = [percent < 50 ? [213, 94, 0] : [0, 114, 178], Math.abs(percent - 50) / 50];
    return `rgb(${[228, 220, 200].map((middle, at) => Math.round(middle + weight * (end[at] - middle)))})`;
  });

  const canvas = find("timeline", HTMLCanvasElement);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [colourBy, critical] = [find("colour", HTMLSelectElement), find("critical", HTMLInputElement)];
  const tip = find("tip", HTMLElement);

  const rows = packed.tracks.reduce((rows, track) => Math.max(rows, track.row + 1), packed.workers.length);
  const rowHeight = Math.max(3, Math.min(40, Math.floor(520 / rows)));
  /** @param {number} row */
  const groupOf = (row) => {
    const site = packed.workers[row];
    if (!site) return ["other threads", "device: waits", "device: permits"][row - packed.workers.length];
    if (site[3]) return packed.merged ? `rank ${site[2]}, device` : "device";
    if (site[4]) return packed.merged ? `rank ${site[2]}, borrowed` : "borrowed cores";
    return `${packed.merged ? `rank ${site[2]}` : `socket ${site[0]}`}, zone ${site[1]}`;
  };
  const tops = [TOP];
  for (let row = 1; row <= rows; row++) {
    tops.push(tops[row - 1] + rowHeight + (groupOf(row) === groupOf(row - 1) ? 0 : ZONE_GAP));
  }

  let [from, span] = [0, packed.length];
  const width = () => Math.max(1, canvas.clientWidth - LEFT - RIGHT);
  /** @param {number} time */
  const xOf = (time) => LEFT + ((time - from) / span) * width();
  /** @param {number} x */
  const timeAt = (x) => from + ((x - LEFT) / width()) * span;
  /** @param {number} item */
  const end = (item) => start[item] + took[item];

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

  /**
   * A time, with the digits that tell it from one `step` away.
   * @param {number} ns
   */
  const timeText = (ns, step = ns / 1000) => {
    const power = Math.max(0, Math.min(3, Math.floor(Math.log10(Math.max(ns, step, 1)) / 3)));
    const decimals = Math.max(0, Math.min(3 * power, Math.ceil(3 * power - Math.log10(step) - 1e-9)));
    return `${(ns / 1000 ** power).toFixed(decimals)} ${["ns", "µs", "ms", "s"][power]}`;
  };

  /** @param {number} item */
  const colourOf = (item) => {
    if (name[item] < 0) return SPAN_STYLES[-1 - name[item]][1];
    if (colourBy.value === "kind") return KIND_COLOURS[colours[name[item]]];
    return local[item] === NO_BYTES ? KIND_COLOURS[9] : LOCAL_COLOURS[local[item]];
  };

  /** @param {Track} track */
  const drawTrack = (track) => {
    const full = rowHeight - (rowHeight > 5 ? 2 : 0);
    const inset = track.layer === STEALS ? full * 0.75 : Math.max(0, track.layer - TASKS) * full * 0.25;
    const [y, height, pixel] = [tops[track.row] + inset, full - inset, span / width()];
    const strength = critical.checked ? 0.3 : 1;
    // Steals would bury the tasks, unless there is room to see both.
    const visible = (/** @type {number} */ time) => firstWhere(track.from, track.to, (i) => end(i) >= time);
    let item = visible(from);
    if (track.layer === STEALS && (rowHeight < 8 || visible(from + span) - item > width() / 8)) return;
    while (item < track.to && start[item] <= from + span) {
      const [x, right] = [Math.max(LEFT, xOf(start[item])), Math.min(LEFT + width(), xOf(end(item)))];
      if (right - x >= 1 || track.layer === STEALS) {
        pen.globalAlpha = strength;
        pen.fillStyle = colourOf(item);
        pen.fillRect(x, y, Math.max(1, right - x - (right - x > 4 && track.layer !== SPANS ? 1 : 0)), height);
        if (name[item] >= 0 && right - x > 40 && height > 13) drawName(item, x, right, y);
        item++;
        continue;
      }
      // All that lies in this pixel is drawn at once, as strongly as it fills it.
      const limit = timeAt(Math.floor(x) + 1);
      const next = firstWhere(item + 1, track.to, (i) => start[i] >= limit || end(i) > limit + pixel);
      const filled = tookBefore[next] - tookBefore[item];
      const middle = firstWhere(item, next - 1, (i) => tookBefore[i + 1] >= tookBefore[item] + filled / 2);
      pen.globalAlpha = strength * Math.min(1, Math.max(track.layer === SPANS ? 0 : 0.15, filled / pixel));
      pen.fillStyle = colourOf(middle);
      pen.fillRect(Math.floor(x), y, 1, height);
      item = next;
    }
  };

  /** @param {number} item @param {number} x @param {number} right @param {number} y */
  const drawName = (item, x, right, y) => {
    const text = packed.names[name[item]].slice(0, Math.floor((right - x - 6) / 7));
    pen.fillStyle = colourBy.value === "kind" && [7, 8].includes(colours[name[item]]) ? "#fff" : "#000";
    pen.fillText(text, x + 3, y + 8, right - x - 6);
  };

  const drawChain = () => {
    pen.globalAlpha = 1;
    pen.strokeStyle = css("ink");
    pen.beginPath();
    let link = Math.max(0, firstWhere(0, chain.length, (at) => end(chain[at]) >= from) - 1);
    while (link < chain.length) {
      const [item, y] = [chain[link], tops[chainRows[link]]];
      const [x, right] = [xOf(start[item]), xOf(end(item))].map((x) => Math.max(-1e5, Math.min(1e5, x)));
      pen.fillStyle = colourOf(item);
      pen.fillRect(x, y, Math.max(1, right - x - 1), rowHeight - (rowHeight > 5 ? 2 : 0));
      pen.lineTo(x, y + rowHeight / 2);
      pen.lineTo(right, y + rowHeight / 2);
      if (start[item] > from + span) break;
      const limit = timeAt(x + 1);
      link = firstWhere(link + 1, chain.length, (at) => end(chain[at]) >= limit);
    }
    pen.stroke();
  };

  const drawFrame = () => {
    const rough = (span * 130) / width();
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max(1, power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10));
    for (let tick = Math.ceil(from / step); tick * step <= from + span; tick++) {
      const [x, text] = [Math.round(xOf(tick * step)), tick ? timeText(tick * step, step) : "0"];
      pen.fillStyle = css("line");
      pen.fillRect(x, 4, 1, tops[rows] - 4);
      pen.fillStyle = css("faint");
      if (x + 4 + pen.measureText(text).width < canvas.clientWidth) pen.fillText(text, x + 4, 10);
    }
    for (let row = 0, free = 0; row < rows; row++) {
      const y = tops[row] + Math.max(6, rowHeight / 2 - 1);
      if ((row === 0 || groupOf(row) !== groupOf(row - 1)) && y >= free) {
        pen.fillText(groupOf(row), 0, y);
        free = y + 12;
      }
      const worker = rowHeight >= 12 && row < packed.workers.length ? `${row}` : "";
      pen.fillText(worker, LEFT - 8 - pen.measureText(worker).width, y);
    }
  };

  const draw = () => {
    const ratio = Math.min(devicePixelRatio, 32000 / tops[rows]);
    canvas.style.height = `${tops[rows]}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * ratio, tops[rows] * ratio];
    pen.scale(ratio, ratio);
    [pen.font, pen.textBaseline] = ["12px system-ui, sans-serif", "middle"];
    drawFrame();
    pen.rect(LEFT, TOP, width(), tops[rows]);
    pen.clip();
    packed.tracks.forEach(drawTrack);
    if (critical.checked) drawChain();
    find("kind-legend", HTMLElement).hidden = colourBy.value !== "kind";
    find("locality-legend", HTMLElement).hidden = colourBy.value === "kind";
    const [first, last] = [from, from + span].map((time) => timeText(time, span / 100));
    find("range", HTMLOutputElement).value = `${from ? first : 0} to ${last}`;
  };

  let pending = 0;
  /** @param {number} newFrom @param {number} newSpan */
  const show = (newFrom, newSpan) => {
    [from, span] = [Math.max(0, Math.min(packed.length - newSpan, newFrom)), newSpan];
    cancelAnimationFrame(pending);
    pending = requestAnimationFrame(draw);
  };
  /** @param {number} factor */
  const zoom = (factor, about = from + span / 2) => {
    // Times are doubles, so a view cannot be ever so small a part of the run.
    const shortest = Math.max(SHORTEST_VIEW, packed.length / 1e12);
    const newSpan = Math.min(packed.length, Math.max(shortest, span * factor));
    show(about - ((about - from) * newSpan) / span, newSpan);
  };

  /**
   * What is under the pointer, topmost first.
   * @param {number} x @param {number} y
   */
  const describe = (x, y) => {
    const row = firstWhere(0, rows, (row) => tops[row] + rowHeight > y);
    const tracks = packed.tracks.filter((track) => track.row === row && track.layer !== STEALS).reverse();
    for (const track of x >= LEFT && y >= tops[row] ? tracks : []) {
      const item = firstWhere(track.from, track.to, (i) => end(i) >= timeAt(x - 0.5));
      if (item === track.to || start[item] > timeAt(x + 0.5)) continue;
      const when = `${timeText(took[item])}, from ${timeText(start[item], span / 1000)}`;
      const where = row < packed.workers.length ? `${packed.workers[row][3] ? "thread" : "worker"} ${row}, ${groupOf(row)}` : groupOf(row);
      if (name[item] < 0) return [SPAN_STYLES[-1 - name[item]][0], when, where].join("\n");
      const bytes = local[item] === NO_BYTES ? "no placed data" : `${local[item]}% of bytes local`;
      const isCritical = chain[firstWhere(0, chain.length, (at) => id[chain[at]] >= id[item])] === item;
      const task = `task ${id[item]}${isCritical ? ", on the critical path" : ""}`;
      return [packed.names[name[item]].slice(0, 500), task, when, where, bytes].join("\n");
    }
    return "";
  };

  canvas.addEventListener("wheel", (event) => {
    if (event.offsetX < LEFT) return;
    event.preventDefault();
    const lines = event.deltaMode ? 30 : 1;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + (event.deltaX * lines * span) / width(), span);
    else zoom(1.003 ** (event.deltaY * lines), timeAt(event.offsetX));
  }, { passive: false });
  /**
   * The time that the pointer has hold of.
   * @type {number | undefined}
   */
  let held;
  canvas.addEventListener("pointerdown", (event) => {
    held = timeAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("lostpointercapture", () => (held = undefined));
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    if (held !== undefined) show(from + held - timeAt(event.offsetX), span);
    tip.textContent = held === undefined ? describe(event.offsetX, event.offsetY) : "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  });
  canvas.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (ctrlKey || metaKey) return;
    if (key === "ArrowLeft" || key === "ArrowRight") show(from + (key === "ArrowLeft" ? -span : span) / 5, span);
    if (key === "+" || key === "=" || key === "-") zoom(key === "-" ? 2 : 0.5);
  });
  find("in", HTMLButtonElement).addEventListener("click", () => zoom(0.5));
  find("out", HTMLButtonElement).addEventListener("click", () => zoom(2));
  find("all", HTMLButtonElement).addEventListener("click", () => show(0, packed.length));
  [colourBy, critical].forEach((control) => control.addEventListener("change", draw));
  addEventListener("resize", draw);
  draw();
})();
