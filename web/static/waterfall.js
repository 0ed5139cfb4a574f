// The waterfall. Only the rows in view are in the document, so its size does not matter.
import { closest, duration, find, make } from "./dom.js";
import { colour, flags } from "./spans.js";

const rowHeight = 26;
const spareRows = 12;

export class Waterfall {
  #viewport = find("#rows", HTMLElement);
  #sheet = find("#sheet", HTMLElement);
  /** The spans that no folded one hides. @type {number[]} */
  #shown = [];
  /** The rows in the document, by their place in #shown. @type {Map<number, HTMLElement>} */
  #drawn = new Map();
  /** @type {Set<number>} */
  #folded = new Set();
  /** @type {Set<number>} */
  #found = new Set();
  #chosen = -1;
  #window = { from: 0, length: 1 };
  #spans;
  #onChoose;

  /**
   * @param {import("./spans.js").Spans} spans
   * @param {(span: number) => void} onChoose is told which span the reader chose, or -1
   */
  constructor(spans, onChoose) {
    this.#spans = spans;
    this.#onChoose = onChoose;
    this.#viewport.addEventListener("scroll", () => this.#draw(), { passive: true });
    this.#viewport.addEventListener("keydown", (event) => this.#press(event));
    this.#viewport.addEventListener("click", (event) => this.#click(event));
    find("#whole", HTMLElement).addEventListener("click", () => this.zoom(-1));
    new ResizeObserver(() => this.#draw()).observe(this.#viewport);
    this.#list();
    this.zoom(-1);
  }

  /**
   * Selects a span, or given -1 none, and brings it into view.
   * @param {number} span
   */
  choose(span) {
    this.#chosen = span;
    let unfolded = false;
    for (let above = this.#spans.parent[span] ?? -1; above >= 0; above = this.#spans.parent[above]) unfolded = this.#folded.delete(above) || unfolded;
    if (unfolded) this.#list();
    const { scrollTop, clientHeight } = this.#viewport;
    const top = this.#shown.indexOf(span) * rowHeight;
    if (span >= 0 && (top < scrollTop - rowHeight || top > scrollTop + clientHeight)) {
      this.#viewport.scrollTop = top - clientHeight / 2;
    } else if (span >= 0) {
      this.#viewport.scrollTop = Math.max(Math.min(scrollTop, top), top + rowHeight - clientHeight);
    }
    this.#viewport.setAttribute("aria-activedescendant", span < 0 ? "" : `span-${span}`);
    this.#redraw();
    this.#onChoose(span);
  }

  get chosen() {
    return this.#chosen;
  }

  /** @param {number[]} spans */
  highlight(spans) {
    this.#found = new Set(spans);
    this.#redraw();
  }

  /**
   * Fills the width with a span, or given -1 with the trace.
   * @param {number} span
   */
  zoom(span) {
    const [from, length] = span < 0 ? [0, this.#spans.duration] : [this.#spans.offset[span], this.#spans.length[span]];
    this.#window = { from, length: Math.max(length, 0.01) };
    find("#whole", HTMLElement).hidden = span < 0;
    find("#ruler", HTMLElement).replaceChildren(...[0, 1, 2, 3, 4].map((i) => make("span", "", (i && from ? "+" : "") + duration(i ? (length * i) / 4 : from))));
    this.#redraw();
  }

  #list() {
    this.#shown = [];
    for (let span = 0; span < this.#spans.count; span = this.#folded.has(span) ? this.#spans.after[span] : span + 1) this.#shown.push(span);
    this.#sheet.style.height = `${this.#shown.length * rowHeight}px`;
  }

  /** @param {number} span */
  #toggle(span) {
    if (!this.#folded.delete(span)) this.#folded.add(span);
    this.#list();
    this.#redraw();
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const row = closest(event, ".row");
    if (!row) return;
    const span = Number(row.id.replace("span-", ""));
    if (closest(event, "[aria-expanded] .fold")) this.#toggle(span);
    else if (event.detail === 2) this.zoom(span);
    else this.choose(span);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const span = this.#chosen;
    const place = this.#shown.indexOf(span);
    const page = Math.floor(this.#viewport.clientHeight / rowHeight);
    const open = span >= 0 && this.#spans.after[span] > span + 1 && !this.#folded.has(span);
    /** @param {number} to */
    const go = (to) => this.choose(this.#shown[Math.max(0, Math.min(to, this.#shown.length - 1))]);
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowDown: () => go(place + 1),
      ArrowUp: () => go(place - 1),
      PageDown: () => go(place + page),
      PageUp: () => go(place - page),
      Home: () => go(0),
      End: () => go(Infinity),
      ArrowLeft: () => (open ? this.#toggle(span) : go(this.#shown.indexOf(this.#spans.parent[span]))),
      ArrowRight: () => (this.#folded.has(span) ? this.#toggle(span) : go(place + 1)),
      Escape: () => this.choose(-1),
      z: () => this.zoom(find("#whole", HTMLElement).hidden ? span : -1),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  #redraw() {
    this.#sheet.replaceChildren();
    this.#drawn.clear();
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.#viewport;
    const first = Math.max(0, Math.floor(scrollTop / rowHeight) - spareRows);
    const end = Math.min(this.#shown.length, Math.ceil((scrollTop + clientHeight) / rowHeight) + spareRows);
    for (const [place, row] of this.#drawn) {
      if (place >= first && place < end) continue;
      row.remove();
      this.#drawn.delete(place);
    }
    // Rows stay in the order in which a screen reader should meet them.
    for (let place = end - 1; place >= first; place--) {
      if (this.#drawn.has(place)) continue;
      const row = this.#row(this.#shown[place]);
      row.style.top = `${place * rowHeight}px`;
      this.#drawn.set(place, this.#sheet.insertBefore(row, this.#drawn.get(place + 1) ?? null));
    }
  }

  /** @param {number} span */
  #row(span) {
    const spans = this.#spans;
    const [service, name] = [spans.services[spans.service[span]], spans.names[spans.name[span]]];
    const label = make("div", "label", make("span", "fold"), make("span", "owner", make("span", "", service)));
    if (spans.flags[span] & flags.failed) label.append(make("span", "pill bad", "error"));
    if (spans.flags[span] & flags.warned) label.append(make("span", "pill warn", "!"));
    if (spans.flags[span] & flags.linked) label.append(make("span", "pill calm", "link"));
    label.append(name);
    label.title = `${service} ${name}`;
    label.style.paddingLeft = `min(${12 * spans.depth[span]}px, 55%)`;
    const row = make("div", this.#found.has(span) ? "row found" : "row", label, this.#track(span));
    Object.assign(row, { id: `span-${span}`, role: "treeitem", ariaLevel: String(spans.depth[span] + 1), ariaSelected: String(span === this.#chosen) });
    if (spans.after[span] > span + 1) row.ariaExpanded = String(!this.#folded.has(span));
    row.style.setProperty("--service", colour(spans.service[span]));
    return row;
  }

  /** @param {number} span */
  #track(span) {
    const spans = this.#spans;
    /** @param {number} time */
    const percent = (time) => Math.max(0, Math.min((100 * (time - this.#window.from)) / this.#window.length, 100));
    const [left, right] = [percent(spans.offset[span]), percent(spans.offset[span] + spans.length[span])];
    const bar = make("div", "span");
    bar.classList.toggle("failed", Boolean(spans.flags[span] & flags.failed));
    bar.classList.toggle("critical", Boolean(spans.flags[span] & flags.critical));
    Object.assign(bar.style, { left: `min(${left}%, 100% - 2px)`, width: `${right - left}%` });
    const took = make("span", right > 78 && left < 22 ? "took inside" : "took", duration(spans.length[span]));
    Object.assign(took.style, right <= 78 ? { left: `${right}%` } : { right: `${100 - (left < 22 ? right : left)}%` });
    const track = make("div", "track", bar, took);
    for (const time of spans.events[span] ?? []) track.appendChild(make("span", "event")).style.left = `${percent(time)}%`;
    return track;
  }
}
