// The flame graph: spans with the same chain of operations above them are one frame, as wide as their time together.
import { duration, make } from "./dom.js";
import { colour, flags } from "./spans.js";

/** @typedef {{ span: number, spans: number, time: number, width: number, failed: boolean, parent?: Frame, children: Map<number, Frame> }} Frame */

const frameHeight = 25;
const narrowest = 0.2; // percent
const mostFrames = 3000;

/**
 * @param {number} span
 * @param {Frame} [parent]
 * @returns {Frame}
 */
function newFrame(span, parent) {
  return { span, spans: 0, time: 0, width: 0, failed: false, parent, children: new Map() };
}

/**
 * Returns a frame above the roots.
 * @param {import("./spans.js").Spans} spans
 */
function merge(spans) {
  const all = [newFrame(-1)];
  /** @type {Frame[]} */
  const frameOf = [];
  for (let span = 0; span < spans.count; span++) {
    const parent = frameOf[spans.parent[span]] ?? all[0];
    const key = spans.name[span] * spans.services.length + spans.service[span];
    const frame = parent.children.get(key) ?? all[all.push(newFrame(span, parent)) - 1];
    parent.children.set(key, frame);
    frame.spans++;
    frame.time += spans.length[span];
    frame.failed ||= Boolean(spans.flags[span] & flags.failed);
    frameOf.push(frame);
  }
  // Calls in parallel can add up to more than their parent.
  for (const frame of all.toReversed()) {
    frame.width = Math.max(frame.width, frame.time, 0.01);
    if (frame.parent) frame.parent.width += frame.width;
  }
  return all[0];
}

/**
 * @param {HTMLElement} area
 * @param {import("./spans.js").Spans} spans
 * @param {(span: number) => void} onChoose is given the first span of the frame that the reader zoomed to
 */
export function drawFlame(area, spans, onChoose) {
  /** @param {Frame} focus */
  const draw = (focus) => {
    area.replaceChildren();
    /** @type {(frame: Frame, left: number, width: number, row: number) => HTMLElement} */
    const add = (frame, left, width, row) => {
      const name = `${spans.services[spans.service[frame.span]]} ${spans.names[spans.name[frame.span]]}`;
      const figures = (frame.spans > 1 ? `${frame.spans} spans, ` : "") + duration(frame.time);
      const button = area.appendChild(make("button", frame.failed ? "failed" : "", width < 2.5 ? "" : `${name} · ${figures}`));
      button.ariaLabel = `${name}, ${figures}`;
      button.dataset.tip = `${name}\n${figures}`;
      Object.assign(button.style, { left: `${left}%`, width: `${width}%`, top: `${row * frameHeight}px` });
      button.style.setProperty("--service", colour(spans.service[frame.span]));
      button.addEventListener("click", () => {
        draw(frame === focus && frame.parent ? frame.parent : frame);
        onChoose(frame.span);
      });
      return button;
    };
    const above = [];
    for (let frame = focus.parent; frame?.parent && above.length < mostFrames; frame = frame.parent) above.unshift(frame);
    above.forEach((frame, row) => add(frame, 0, 100, row).classList.add("above"));
    const queue = [{ frame: focus, left: 0, row: focus.parent ? above.length : -1 }];
    for (const { frame, left, row } of queue) {
      const button = frame.parent && add(frame, left, (100 * frame.width) / focus.width, row);
      if (frame === focus) button?.focus({ preventScroll: true });
      let next = left;
      for (const child of frame.children.values()) {
        const width = (100 * child.width) / focus.width;
        if (width >= narrowest && queue.length < mostFrames) queue.push({ frame: child, left: next, row: row + 1 });
        next += width;
      }
    }
  };
  draw(merge(spans));
}
