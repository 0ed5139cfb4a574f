// A trace's spans, in depth-first order, as the page carries them. Times are microseconds.

/**
 * @typedef {object} Columns
 * @property {string} traceId
 * @property {number} duration
 * @property {string[]} services
 * @property {string[]} names
 * @property {string[]} id
 * @property {number[]} service
 * @property {number[]} name
 * @property {number[]} depth
 * @property {number[]} offset
 * @property {number[]} length
 * @property {number[]} flags
 * @property {Record<number, number[] | undefined>} events
 */

/** @typedef {Columns & { count: number, parent: Int32Array, after: Int32Array }} Spans */

export const flags = { failed: 1, critical: 2, warned: 4, linked: 8 };

/**
 * Adds each span's parent, or -1, and the index after its last descendant.
 * @param {string} json
 * @returns {Spans}
 */
export function readSpans(json) {
  /** @type {Columns} */
  const columns = JSON.parse(json);
  const count = columns.id.length;
  const [parent, after] = [new Int32Array(count), new Int32Array(count).fill(count)];
  for (let i = 0; i < count; i++) {
    let above = i - 1;
    for (; above >= 0 && columns.depth[above] >= columns.depth[i]; above = parent[above]) after[above] = i;
    parent[i] = above;
  }
  return { ...columns, count, parent, after };
}

/**
 * Colours services by their order in the trace. Red is left for errors.
 * @param {number} service
 */
export function colour(service) {
  const hues = [275, 185, 75, 235, 140, 330, 55, 205, 110, 300];
  return `oklch(${service % 20 < 10 ? 0.77 : 0.86} 0.11 ${hues[service % hues.length]})`;
}
