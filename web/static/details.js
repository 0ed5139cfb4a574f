// The panel with all of one span.
import { banner, call, duration, make } from "./dom.js";

/** @typedef {{ key: string, value: string }} Pair */
/**
 * @typedef {object} Span
 * @property {string} span_id
 * @property {string} service
 * @property {string} operation
 * @property {string} kind
 * @property {number} offset_ms
 * @property {number} duration_ms
 * @property {boolean} [error]
 * @property {string} [status_message]
 * @property {string} [scope]
 * @property {string[]} [warnings]
 * @property {Pair[]} [attributes]
 * @property {Pair[]} [resource]
 * @property {{ name: string, offset_ms: number, attributes?: Pair[] }[]} [events]
 * @property {{ trace_id: string, span_id: string, attributes?: Pair[] }[]} [links]
 */

/** @param {Pair[]} [pairs] */
function table(pairs = []) {
  const list = make("dl", "");
  for (const { key, value } of pairs) list.append(make("dt", "", key), make("dd", "", value));
  return list;
}

/**
 * @param {Span} span
 * @param {HTMLElement[]} buttons
 */
function describe(span, buttons) {
  const facts = [`starts at ${duration(1000 * span.offset_ms)}`, span.kind].map((fact) => make("span", "", fact));
  const article = make("article", "",
    make("header", "", make("h2", "", make("span", "muted", span.service), " ", span.operation), ...buttons),
    make("p", "facts", make("strong", "", duration(1000 * span.duration_ms)), ...facts, make("code", "", span.span_id)));
  if (span.error) article.append(make("p", "banner bad", span.status_message || "Failed, with no message"));
  for (const warning of span.warnings ?? []) article.append(make("p", "banner warn", warning));
  if (span.attributes) article.append(make("h3", "", "Attributes"), table(span.attributes));
  if (span.events) article.append(make("h3", "", "Events"));
  for (const event of span.events ?? []) {
    article.append(make("p", "", make("strong", "", event.name), make("span", "muted", ` after ${duration(1000 * event.offset_ms)}`)), table(event.attributes));
  }
  if (span.links) article.append(make("h3", "", "Links"));
  for (const link of span.links ?? []) {
    const href = `./trace?${new URLSearchParams({ id: link.trace_id, span: link.span_id })}`;
    article.append(Object.assign(make("a", "chip", link.trace_id), { href }), table(link.attributes));
  }
  article.append(make("h3", "", "Process"), table([...(span.resource ?? []), ...(span.scope ? [{ key: "library", value: span.scope }] : [])]));
  return article;
}

let loading = new AbortController();

/**
 * Shows every span that has an id. A later call takes over from one that is still loading.
 * @param {HTMLElement} panel
 * @param {string} traceId
 * @param {string} spanId
 * @param {Record<string, () => void>} actions by the label of their button
 */
export async function showDetails(panel, traceId, spanId, actions) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const buttons = Object.entries(actions).map(([label, action]) => Object.assign(make("button", "", label), { onclick: action }));
  try {
    const spans = /** @type {Span[]} */ (await call(`./api/v1/traces/${traceId}/spans/${spanId}`, { signal }));
    if (!signal.aborted) panel.replaceChildren(...spans.slice(0, 20).map((span, i) => describe(span, i ? [] : buttons)));
  } catch (error) {
    if (!signal.aborted) panel.replaceChildren(make("article", "", banner(error)));
  }
}
