// The search page: completes fields, values and functions as they are typed.
import { call, find, make } from "./dom.js";

const input = find("#query", HTMLInputElement);
const list = find("#suggestions", HTMLElement);
const mostShown = 12;
const stages = ["count() > ", "avg(duration) > ", "max(duration) > ", "min(duration) > ", "sum(", "by(", "select(", "coalesce()"];

/** @type {Map<string, Promise<string[]>>} */
const known = new Map();
/** What is on offer, and the part of the query that it would replace. */
let offer = { words: /** @type {string[]} */ ([]), from: 0, to: 0, before: "", after: "", chosen: -1 };

/**
 * Returns a field's values or, given "", the fields. Completion is a help, so it stays quiet when it fails.
 * @param {string} field
 */
function wordsFor(field) {
  const parameters = new URLSearchParams(location.search);
  parameters.set("field", field);
  parameters.delete("q");
  const words = known.get(field) ?? call(`./suggest?${parameters}`).then((reply) => /** @type {string[]} */ (reply), () => []);
  known.set(field, words);
  return words;
}

/**
 * Works out what may stand at the end of some text.
 * @param {string} text
 * @returns {{ typed: string, words: Promise<string[]> | string[], before?: string, after?: string } | undefined}
 */
function context(text) {
  const bare = text.replace(/"(?:[^"\\]|\\.)*"/g, (quoted) => `"${"_".repeat(quoted.length - 2)}"`);
  const inSelector = bare.lastIndexOf("{") > bare.lastIndexOf("}");
  const value = /([^\s{}()=~!<>&|]+)\s*(?:=~|!~|!=|>=|<=|=|<|>)\s*("[^"]*|[\w.]*)$/d.exec(bare);
  if (inSelector && value?.indices?.[1]) return { typed: text.slice(text.length - value[2].length), words: wordsFor(text.slice(...value.indices[1])), after: " " };
  const word = /[^\s{}()=~!<>&|,"]*$/.exec(bare)?.[0] ?? "";
  const lead = bare.slice(0, bare.length - word.length).trimEnd();
  if (lead === "") return { typed: word, words: wordsFor(""), before: "{ ", after: " " };
  if (inSelector ? /[{(!&|]$/.test(lead) : /\w\($|,$/.test(lead)) return { typed: word, words: wordsFor(""), after: inSelector ? " " : "" };
  if (!inSelector && /[^|]\|$/.test(lead)) return { typed: word, words: stages };
  return undefined;
}

async function suggest() {
  const [text, caret] = [input.value, input.selectionStart ?? 0];
  const found = context(text.slice(0, caret));
  const words = [...new Set(await (found?.words ?? []))];
  if (input.value !== text || document.activeElement !== input) return;
  const typed = found?.typed ?? "";
  const wanted = typed.replace(/^"/, "").toLowerCase();
  /** @param {string} word */
  const rank = (word) => (word.replace(/^"/, "").toLowerCase().startsWith(wanted) ? 0 : 1);
  const matching = words.filter((word) => word !== typed && word.toLowerCase().includes(wanted)).sort((a, b) => rank(a) - rank(b));
  const rest = (typed.startsWith('"') ? /^[^"]*"/ : /^[\w.:]*/).exec(text.slice(caret))?.[0] ?? "";
  offer = { words: matching.slice(0, mostShown), from: caret - typed.length, to: caret + rest.length, before: found?.before ?? "", after: found?.after ?? "", chosen: -1 };
  show();
}

function show() {
  list.replaceChildren(...offer.words.map((word, i) => {
    const option = Object.assign(make("li", "", word), { id: `suggestion-${i}`, role: "option", ariaSelected: String(i === offer.chosen) });
    option.addEventListener("mousedown", (event) => {
      event.preventDefault();
      accept(word);
    });
    return option;
  }));
  list.hidden = offer.words.length === 0;
  input.ariaExpanded = String(!list.hidden);
  input.setAttribute("aria-activedescendant", offer.chosen < 0 ? "" : `suggestion-${offer.chosen}`);
}

function dismiss() {
  offer = { ...offer, words: [], chosen: -1 };
  show();
}

/** @param {string} word */
function accept(word) {
  input.setRangeText(offer.before + word + offer.after, offer.from, offer.to, "end");
  if (offer.before && !input.value.includes("}")) input.setRangeText("}", input.value.length, input.value.length, "start");
  dismiss();
}

input.addEventListener("input", suggest);
input.addEventListener("blur", dismiss);
input.addEventListener("keydown", (event) => {
  const count = offer.words.length;
  if (event.key === "ArrowDown" && count === 0) {
    suggest();
  } else if (count === 0) {
    return;
  } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    offer.chosen = event.key === "ArrowDown" ? (offer.chosen + 1) % count : (Math.max(offer.chosen, 0) + count - 1) % count;
    show();
  } else if ((event.key === "Tab" && !event.shiftKey) || (event.key === "Enter" && offer.chosen >= 0)) {
    accept(offer.words[Math.max(offer.chosen, 0)]);
  } else if (event.key === "Escape") {
    dismiss();
  } else {
    return;
  }
  event.preventDefault();
});

const results = document.querySelector("#results");
if (results) {
  const allowComparing = () => (find("#compare", HTMLButtonElement).disabled = results.querySelectorAll(":checked").length !== 2);
  results.addEventListener("change", allowComparing);
  addEventListener("pageshow", allowComparing);
}
