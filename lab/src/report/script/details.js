// Says in words what is under the pointer, and what is selected. Users' names go only into `textContent`.
// @ts-check

/** A list of predecessors, successors or data names so many. */
const MOST_LISTED = 50;

/** By thing, its first stretch on the critical path. */
const linkOfThing = new Map();
for (let link = chain.thing.length - 1; link >= 0; link--) linkOfThing.set(chain.thing[link], link);

/** @param {number} bytes */
const bytesText = (bytes) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(power ? 3 : 4))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
};

/** @param {number} row */
const rowText = (row) => (row < packed.workers ? `worker ${row}, ` : "") + groupOfRow[row].name;
/** @param {number} start @param {number} took */
const whenText = (start, took) => `${timeText(took)}, from ${timeText(start, view.span / 1000)}`;
/** @param {number} task */
const nameOfTask = (task) => packed.names[items.name[itemOfTask[task]]].slice(0, 500);

/**
 * A thing in a few words.
 * @param {number} thing @returns {string}
 */
const titleOf = (thing) => {
  const arrow = thing - packed.tasks;
  if (arrow < 0) return `${nameOfTask(thing)} (task ${thing})`;
  if (arrows.isDeferral[arrow]) return `deferred: ${titleOf(arrows.waiter[arrow])}`;
  const datum = packed.arrows.data[arrows.datum[arrow]].slice(0, 500);
  const route = arrows.fromRank[arrow] < 0 ? "" : ` from rank ${arrows.fromRank[arrow]} to rank ${arrows.toRank[arrow]}`;
  return `transfer${datum && ` of ${datum}`}${route}`;
};

/**
 * A thing's name, and then the lines that need no links.
 * @param {number} thing
 */
const linesOf = (thing) => {
  const { start, end, toRow } = placeOf(thing);
  const onPath = linkOfThing.has(thing) ? ", on the critical path" : "";
  const arrow = thing - packed.tasks;
  if (arrow < 0) {
    const local = items.local[itemOfTask[thing]];
    const bytes = local === NO_BYTES ? "no placed data" : `${local}% of bytes local`;
    return [nameOfTask(thing), `task ${thing}${onPath}`, whenText(start, end - start), rowText(toRow), bytes];
  }
  if (arrows.isDeferral[arrow]) return [titleOf(thing), whenText(start, end - start), "it held no worker"];
  const waiter = arrows.waiter[arrow] < 0 ? [] : [`for ${titleOf(arrows.waiter[arrow])}`];
  return [titleOf(thing), bytesText(arrows.bytes[arrow]) + onPath, whenText(start, end - start), ...waiter];
};

/**
 * The lines for an item that is no task.
 * @param {number} item @param {number} row
 */
const linesOfSpan = (item, row) => [SPAN_STYLES[-1 - items.name[item]].name, whenText(items.start[item], items.took[item]), rowText(row)];

/** @param {string} tag @param {(Node | string)[]} contents */
const make = (tag, ...contents) => {
  const made = document.createElement(tag);
  made.append(...contents);
  return made;
};

/**
 * A button that `input.js` makes select a thing.
 * @param {number} thing
 */
const linkTo = (thing) => {
  const button = make("button", titleOf(thing));
  button.dataset.thing = `${thing}`;
  return button;
};

/** @template T @param {string} id @param {string} title @param {T[]} all @param {(entry: T, index: number) => (Node | string)[]} show */
const listOf = (id, title, all, show) => {
  const list = make("ul", ...all.slice(0, MOST_LISTED).map((entry, index) => make("li", ...show(entry, index))));
  list.id = id;
  if (all.length > MOST_LISTED) list.append(make("li", `and ${all.length - MOST_LISTED} more`));
  return make("div", make("h3", `${title}: ${all.length || "none"}`), list);
};

/** @param {ReturnType<typeof linksOf>} selected */
const detailsOf = ({ thing, predecessors, successors, readyFor, unsubmittedFor, launch, outer, data }) => {
  const [title, ...lines] = linesOf(thing);
  const summary = make("div", make("h3", title), ...lines.map((line) => make("p", line)));
  const lists = [
    listOf("predecessors", "Predecessors", predecessors, (own, index) => [linkTo(own), index ? "" : make("b", " ended last")]),
    listOf("successors", "Successors", successors, (own) => [linkTo(own)]),
  ];
  if (thing >= packed.tasks) return [summary, ...lists];
  summary.append(make("p", `ready for ${timeText(readyFor)} before it started`));
  if (unsubmittedFor) summary.append(make("p", `before that, it lacked only its submission for about ${timeText(unsubmittedFor)}`));
  if (launch >= 0) summary.append(make("p", `a point of launch ${launch}`));
  if (outer >= 0) summary.append(make("p", "inside ", linkTo(outer)));
  const used = listOf("data", "Data", data, ({ datum, usage, bytes, home }) => {
    const where = ["on no known zone", "interleaved"][home] ?? `on ${packed.zones[home - 2]}`;
    return [`${["reads", "writes", "commutes on"][usage]} datum ${datum}, ${bytesText(bytes)} ${where}`];
  });
  return [summary, ...lists, used];
};
