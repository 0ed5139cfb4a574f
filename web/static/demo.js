// The demo's switches.
import { banner, call, find, make } from "./dom.js";

/** @typedef {{ name: string, title: string, description: string, on: boolean }} Switch */

const area = find("#switches", HTMLElement);

/** @param {Switch} each */
function card({ name, title, description, on }) {
  const button = make("button", "card switch", make("span", "knob"), make("b", "", title), make("small", "", description));
  Object.assign(button, { id: `switch-${name}`, role: "switch", ariaChecked: String(on) });
  button.addEventListener("click", async () => {
    await show({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ name, on: !on }) });
    document.getElementById(button.id)?.focus();
  });
  return button;
}

/** @param {RequestInit} [change] */
async function show(change) {
  try {
    area.replaceChildren(.../** @type {{ switches: Switch[] }} */ (await call("./api/v1/demo", change)).switches.map(card));
  } catch (error) {
    area.append(banner(error));
  }
}

show();
