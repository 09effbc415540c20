'use strict';
// Names come from the traced program, so they reach the page only through textContent.

/** @typedef {'time' | 'instructions'} Measure */
/** @typedef {{time: number, instructions: number}} Cost */
/** @typedef {{id: number, name: string, module: string, calls: number, self: Cost, total: Cost,
 *    longest: number, histogram: number[], file: number, line: number}} Routine */
/** @typedef {Cost & {routine?: Routine, calls: number, depth: number, parent?: Frame,
 *    children: Frame[]}} Frame */

/** @type {(id: string) => any} */
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId('data').textContent);
const ROW_HEIGHT = 18;
const ROWS_AT_ONCE = 200;

/** @type {Routine[]} */
const routines = data.functions.map((row, id) => ({
  id,
  name: row[0],
  module: row[1],
  calls: row[2],
  self: { time: row[3], instructions: row[4] },
  total: { time: row[5], instructions: row[6] },
  longest: row[7],
  histogram: row[8],
  file: row[9],
  line: row[10],
}));

/** @type {Frame[]} Depth first, from the root on. */
const stackFrames = [{ ...data.whole, calls: 0, depth: 0, children: [] }];
const root = stackFrames[0];
const path = [root];
for (const [depth, routine, calls, time, instructions] of data.frames) {
  const parent = path[depth - 1];
  path[depth] = { routine: routines[routine], calls, time, instructions, depth, parent, children: [] };
  parent.children.push(path[depth]);
  stackFrames.push(path[depth]);
}

const view = {
  /** @type {Measure} */
  measure: data.timed ? 'time' : 'instructions',
  zoom: root,
  search: '',
  sortKey: 'self',
  descending: true,
  rows: ROWS_AT_ONCE,
  /** @type {Routine | undefined} */
  chosen: undefined,
};

/** @type {(parent: Element, tag: string, text?: string, className?: string) => HTMLElement} */
function add(parent, tag, text = '', className = '') {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  if (className) child.className = className;
  return child;
}

const numbers = new Intl.NumberFormat('en-US');
/** @type {(value: number) => string} */
const count = (value) => numbers.format(value);

/** @type {(nanoseconds: number) => string} */
function duration(nanoseconds) {
  if (nanoseconds < 1000) return `${nanoseconds} ns`;
  const unit = Math.min(3, Math.floor(Math.log10(nanoseconds) / 3));
  const value = nanoseconds / 1000 ** unit;
  const digits = value < 100 ? value.toFixed(6).slice(0, 4) : Math.floor(value);
  return `${digits} ${['µs', 'ms', 's'][unit - 1]}`;
}

/** @type {(cost: Cost) => string} */
const amount = (cost) => (view.measure === 'time' ? duration : count)(cost[view.measure]);
/** @type {(cost: Cost) => string} */
const share = (cost) => `${((100 * cost[view.measure]) / (root[view.measure] || 1)).toFixed(1)}%`;
/** @type {(routine?: Routine) => boolean} */
const isMatch = (routine) => !!routine && `${routine.name} ${routine.module}`.toLowerCase().includes(view.search);

/** @type {(text: string) => number} */
const hash = (text) => [...text].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 7);
const HUES = [28, 205, 140, 48, 265, 175, 350, 85];
const modulesByCost = [...new Set(routines.map((routine) => routine.module))];

/** One hue for each module. @type {(routine?: Routine) => string} */
function colourOf(routine) {
  if (!routine?.module) return '#c9ced6';
  const hue = HUES[modulesByCost.indexOf(routine.module) % HUES.length];
  const jitter = hash(routine.name);
  return `hsl(${hue + (jitter % 17) - 8} 75% ${70 + (jitter % 11)}%)`;
}

/** @type {(frame: Frame) => string} */
function describe(frame) {
  const what = frame.routine ? `${count(frame.calls)} calls · ${frame.routine.name} · ${frame.routine.module}` : 'all';
  return `${share(frame)} · ${amount(frame)} · ${what}`;
}

function drawFlames() {
  const flame = byId('flame');
  const pixels = flame.clientWidth;
  const scale = 100 / (view.zoom[view.measure] || 1);
  flame.replaceChildren();
  let deepest = 0;
  /** @type {(frame: Frame, left: number, width: number, className?: string) => void} */
  const draw = (frame, left, width, className = '') => {
    const label = (width * pixels) / 100 < 24 ? '' : (frame.routine?.name ?? 'all');
    const box = add(flame, 'div', label, view.search && isMatch(frame.routine) ? 'match' : className);
    box.style.cssText = `left:${left}%;width:${width}%;top:${frame.depth * ROW_HEIGHT}px`;
    box.style.background = colourOf(frame.routine);
    box.onmouseenter = () => (byId('flame-info').textContent = box.title = describe(frame));
    box.onclick = () => update({ zoom: frame, chosen: frame.routine ?? view.chosen });
    deepest = Math.max(deepest, frame.depth);
  };
  for (let above = view.zoom.parent; above; above = above.parent) draw(above, 0, 100, 'above');
  /** @type {[Frame, number][]} */
  const waiting = [[view.zoom, 0]];
  for (let [frame, left] of waiting) {
    draw(frame, left, frame === view.zoom ? 100 : frame[view.measure] * scale);
    for (const child of frame.children) {
      const width = child[view.measure] * scale;
      if (width * pixels >= 100) waiting.push([child, left]);
      left += width;
    }
  }
  flame.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
  byId('flame-info').textContent = describe(view.zoom);
  byId('reset').hidden = view.zoom === root;
}

/** @type {Record<string, {title: string, style?: string, value: (routine: Routine) => any}>} */
const COLUMNS = {
  name: { title: 'Function', style: 'name', value: (routine) => routine.name },
  module: { title: 'Module', style: 'module', value: (routine) => routine.module },
  self: { title: 'Self', value: (routine) => routine.self[view.measure] },
  total: { title: 'Total', value: (routine) => routine.total[view.measure] },
  calls: { title: 'Calls', value: (routine) => routine.calls },
  longest: { title: 'Longest', value: (routine) => routine.longest },
};
/** @type {(value: number) => string} */
const callLength = (value) => (data.timed ? duration(value) : count(value));

/** @type {(table: Element, routine: Routine) => HTMLElement} */
function addRoutineRow(table, routine) {
  const row = add(table, 'tr', '', routine === view.chosen ? 'chosen' : '');
  row.dataset.function = String(routine.id);
  row.onclick = () => update({ chosen: routine });
  add(row, 'td', routine.name, 'name').title = routine.name;
  return row;
}

function drawFunctions() {
  const [head, body] = [byId('functions').tHead.rows[0], byId('functions').tBodies[0]];
  head.replaceChildren();
  for (const [key, column] of Object.entries(COLUMNS)) {
    const heading = add(head, 'th', column.title, column.style);
    heading.dataset.key = key;
    if (key === 'self' || key === 'total') heading.setAttribute('colspan', '2');
    if (key === view.sortKey) heading.setAttribute('aria-sort', view.descending ? 'descending' : 'ascending');
    heading.onclick = () => update({ sortKey: key, descending: key === view.sortKey ? !view.descending : !column.style });
  }
  const { value } = COLUMNS[view.sortKey];
  const sign = view.descending ? -1 : 1;
  const shown = routines.filter(isMatch).sort((a, b) => sign * (value(a) < value(b) ? -1 : +(value(a) > value(b))));
  body.replaceChildren();
  for (const routine of shown.slice(0, view.rows)) {
    const row = addRoutineRow(body, routine);
    add(row, 'td', routine.module, 'module');
    for (const cost of [routine.self, routine.total]) {
      add(row, 'td', amount(cost));
      add(row, 'td', share(cost), 'share').style.setProperty('--share', share(cost));
    }
    add(row, 'td', count(routine.calls));
    add(row, 'td', routine.histogram.length ? callLength(routine.longest) : '');
  }
  byId('more').hidden = shown.length <= view.rows;
  byId('matches').textContent = view.search ? `${count(shown.length)} of ${count(routines.length)} functions` : '';
}

/** Entry N counts the calls whose length has N bits. @type {(routine: Routine) => void} */
function drawHistogram({ histogram }) {
  const chart = byId('histogram');
  const unit = data.timed ? 'duration' : 'instructions';
  byId('histogram-title').textContent = histogram.length ? `Calls by ${unit}` : 'No whole call is in the trace';
  chart.replaceChildren();
  const first = histogram.findIndex((calls, bits) => bits > 0 && calls > 0);
  histogram.forEach((calls, bits) => {
    if (calls === 0 && bits < first) return;
    add(chart, 'span', bits === 0 ? 'between two stamps' : `from ${callLength(2 ** (bits - 1))}`, 'faint');
    add(chart, 'span', count(calls));
    add(chart, 'i').style.width = calls ? `max(2px, ${(100 * calls) / Math.max(...histogram)}%)` : '0';
  });
}

/** @type {(id: string, links: [Routine | undefined, Frame][]) => void} */
function drawNeighbours(id, links) {
  /** @type {Map<Routine, number>} */
  const calls = new Map();
  for (const [routine, frame] of links) if (routine) calls.set(routine, (calls.get(routine) ?? 0) + frame.calls);
  byId(id).replaceChildren();
  for (const [routine, sum] of [...calls].sort((a, b) => b[1] - a[1]).slice(0, 12)) {
    add(addRoutineRow(byId(id), routine), 'td', count(sum));
  }
}

/** @type {(routine: Routine) => void} */
function drawDetail(routine) {
  const place = routine.file < 0 ? '' : ` · ${data.files[routine.file].path.split('/').pop()}:${routine.line}`;
  byId('detail-name').textContent = routine.name;
  byId('detail-place').textContent = routine.module + place;
  drawHistogram(routine);
  const own = stackFrames.filter((frame) => frame.routine === routine);
  drawNeighbours('callers', own.map((frame) => [frame.parent?.routine, frame]));
  drawNeighbours('callees', own.flatMap((frame) => frame.children).map((frame) => [frame.routine, frame]));
  if (routine.file >= 0) return drawSource(routine.file, routine.line);
  byId('source').replaceChildren();
  byId('source').dataset.file = byId('files').value = '';
  byId('source-info').textContent =
    `None for ${routine.name}. It needs -g, and the report must be made where the sources are.`;
}

/** @type {(index: number, line?: number) => void} */
function drawSource(index, line) {
  const { lines } = data.files[index];
  const most = lines.reduce((largest, each) => Math.max(largest, each[2] ?? 0), 1);
  const chosenLine = line ?? 1 + lines.findIndex((each) => each[2] === most);
  const table = byId('source');
  if (table.dataset.file !== String(index)) {
    table.dataset.file = byId('files').value = index;
    table.replaceChildren();
    const head = add(table, 'tr');
    for (const title of ['Runs', 'Instructions', 'Line', '']) add(head, 'th', title);
    lines.forEach(([text, runs, instructions], at) => {
      const row = add(table, 'tr', '', runs === 0 ? 'unrun' : '');
      if (instructions) row.style.setProperty('--share', String(0.04 + 0.5 * Math.sqrt(instructions / most)));
      add(row, 'td', runs === undefined ? '' : count(runs));
      add(row, 'td', instructions ? count(instructions) : '');
      add(row, 'td', String(at + 1));
      add(row, 'td', text, 'code');
    });
    const withCode = lines.filter((each) => each.length > 1);
    const ran = withCode.filter((each) => each[1] > 0);
    byId('source-info').textContent = `${count(ran.length)} of ${count(withCode.length)} lines with code ran`;
  }
  table.querySelector('.chosen')?.classList.remove('chosen');
  table.rows[chosenLine]?.classList.add('chosen');
  table.parentElement.scrollTop = (table.rows[chosenLine]?.offsetTop ?? 0) - 4 * ROW_HEIGHT;
}

/** @type {(id: string, titles: string[], rows: string[][]) => void} */
function fillTable(id, titles, rows) {
  for (const cells of rows.length ? [titles, ...rows] : []) {
    const row = add(byId(id), 'tr');
    cells.forEach((text, at) => add(row, cells === titles ? 'th' : 'td', text, at === 0 ? 'name' : ''));
  }
}

/** @type {(change: Partial<typeof view>) => void} */
function update(change) {
  Object.assign(view, change);
  for (const button of byId('measures').children) {
    button.setAttribute('aria-pressed', button.dataset.measure === view.measure);
  }
  drawFlames();
  drawFunctions();
  if (change.chosen) drawDetail(change.chosen);
}

document.title = `${data.title} · hwtrace`;
byId('title').textContent = data.title;
for (const [label, value] of data.facts) {
  const fact = add(byId('facts'), 'div');
  add(fact, 'dt', label);
  add(fact, 'dd', value);
}
for (const warning of data.warnings) add(byId('warnings'), 'li', warning);
fillTable('threads', ['Thread', 'Time', 'Instructions'], data.threads);
fillTable('guests', ['Virtual CPU', 'VM exits', 'In guest', 'In host'], data.guests);
data.files.forEach((file, index) => byId('files').add(new Option(file.path, index)));
byId('files').hidden = data.files.length === 0;
byId('files').onchange = () => drawSource(Number(byId('files').value));
byId('measures').hidden = !data.timed;
for (const button of byId('measures').children) button.onclick = () => update({ measure: button.dataset.measure });
byId('search').oninput = () => update({ search: byId('search').value.trim().toLowerCase(), rows: ROWS_AT_ONCE });
byId('more').onclick = () => update({ rows: view.rows + 5 * ROWS_AT_ONCE });
byId('reset').onclick = () => update({ zoom: root });
window.onresize = drawFlames;
update({ chosen: routines.find((routine) => routine.file >= 0) ?? routines[0] });
