// A service's page: loads the findings, and moves through the heat map by keyboard.
import { banner, closest, fetchPage, find } from "./dom.js";

const askAgainAfter = 15_000;

/** @param {HTMLAnchorElement} link */
async function loadFindings(link) {
  const findings = find("#findings", HTMLElement);
  if (!document.hidden && !findings.matches(":focus-within")) {
    try {
      findings.replaceChildren(...((await fetchPage(link.href)).querySelector("#findings")?.childNodes ?? []));
    } catch (error) {
      findings.replaceChildren(banner(error));
    }
  }
  if (document.hidden || document.querySelector("[data-refresh]")) setTimeout(loadFindings, document.hidden ? 500 : askAgainAfter, link);
}

/** @param {Element} cell */
function place(cell) {
  return ["x", "y"].map((name) => Number(cell.firstElementChild?.getAttribute(name)));
}

/** @type {Record<string, number[] | undefined>} */
const directions = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// The heat map is one stop for Tab. An arrow goes to the nearest cell that lies its way.
document.addEventListener("keydown", (event) => {
  const from = closest(event, ".heat a");
  const direction = directions[event.key];
  if (!(from instanceof SVGElement) || !direction) return;
  event.preventDefault();
  const [x, y] = place(from);
  let [nearest, least] = [from, Infinity];
  for (const cell of document.querySelectorAll(".heat a")) {
    const [dx, dy] = [place(cell)[0] - x, place(cell)[1] - y];
    const ahead = dx * direction[0] + dy * direction[1];
    const distance = ahead + 3 * Math.abs(dx * direction[1] + dy * direction[0]);
    if (ahead > 0 && distance < least && cell instanceof SVGElement) [nearest, least] = [cell, distance];
  }
  from.tabIndex = -1;
  nearest.tabIndex = 0;
  nearest.focus();
});

const link = document.querySelector("#why-link");
if (link instanceof HTMLAnchorElement) loadFindings(link);
