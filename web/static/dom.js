// What the other modules share. Users' text only ever becomes text nodes.

/**
 * Makes an element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * Finds an element that the page must have.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Returns the nearest element to an event's target that matches.
 * @param {Event} event
 * @param {string} selector
 */
export function closest(event, selector) {
  return event.target instanceof Element ? event.target.closest(selector) : null;
}

/**
 * Calls the server's own API, and throws its words if it refuses.
 * @param {string} url
 * @param {RequestInit} [options]
 * @returns {Promise<unknown>}
 */
export async function call(url, options) {
  const reply = await fetch(url, options);
  const body = await reply.json().catch(() => null);
  if (!reply.ok) throw new Error(body?.error ?? `the server answered ${reply.status}`);
  return body;
}

/**
 * Fetches a page, and throws its message if it is an error.
 * @param {string} url
 */
export async function fetchPage(url) {
  const reply = await fetch(url, { headers: { Accept: "text/html" } });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) throw new Error(page.querySelector(".reason")?.textContent ?? `the server answered ${reply.status}`);
  showLocalTimes(page);
  return page;
}

/** @param {unknown} error */
export function banner(error) {
  const element = make("p", "banner bad", error instanceof Error ? error.message : String(error));
  element.role = "alert";
  return element;
}

/** @param {Date} date */
export function localTime(date) {
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

/**
 * Rewrites the server's UTC in the reader's zone. The ticks of an axis show as much as tells them apart.
 * @param {ParentNode} root
 */
export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    time.title = date.toString();
    if (!("tick" in time.dataset)) {
      time.textContent = localTime(date);
      continue;
    }
    const ticks = [...(time.parentElement?.querySelectorAll("time") ?? [])].map((tick) => Date.parse(tick.dateTime));
    const hours = (Math.max(...ticks) - Math.min(...ticks)) / 3.6e6;
    const dated = hours > 20 || (time === time.parentElement?.firstElementChild && date.toDateString() !== new Date().toDateString());
    const day = dated ? /** @type {const} */ ({ month: "short", day: "numeric" }) : {};
    time.textContent = date.toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit", second: hours < 0.25 ? "2-digit" : undefined, hourCycle: "h23" });
  }
}

/**
 * Gives a duration with three significant digits.
 * @param {number} microseconds
 */
export function duration(microseconds) {
  const size = Math.abs(microseconds);
  const [value, unit] = size >= 999_500 ? [microseconds / 1e6, "s"] : size >= 999.5 ? [microseconds / 1e3, "ms"] : [microseconds, "µs"];
  return size === 0 ? "0" : `${Number(value.toPrecision(3))}\u202f${unit}`;
}
