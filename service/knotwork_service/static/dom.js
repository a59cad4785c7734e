// The page's few ways to touch the document. Strings always become text, never markup.

import { plain } from "./words.js";

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Fill a description list from [name, text] pairs. */
export const showPairs = (id, pairs) =>
  byId(id).replaceChildren(...pairs.map(([name, text]) => element("div", {}, element("dt", {}, name), element("dd", {}, text))));

export const showItems = (id, texts) => byId(id).replaceChildren(...texts.map((text) => element("li", {}, text)));

const offered = new WeakMap();

/** Give `parent` a child for each value. The same values keep their children, and so the focus. */
export function offer(parent, values, child) {
  const key = JSON.stringify(values);
  if (offered.get(parent) !== key) parent.replaceChildren(...values.map((value) => child(value)));
  offered.set(parent, key);
}

export const short = (number) =>
  number.toLocaleString("en", Math.abs(number) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });

/** Wrap an action, so that its failure shows in the element with this id. */
export const reportingTo = (id, action) => async (...given) => {
  byId(id).textContent = "";
  try {
    await action(...given);
  } catch (error) {
    byId(id).textContent = plain(error.message);
    const { top, bottom } = byId(id).getBoundingClientRect(); // Firefox would scroll even to a sticky bar that is in view
    if (top < 0 || bottom > innerHeight) byId(id).scrollIntoView({ block: "nearest" });
  }
};

/** Wrap an action, so that each call waits for the one before. */
export function inTurn(action) {
  let last = Promise.resolve();
  return (...given) => (last = last.catch(reportError).then(() => action(...given)));
}

/** Wrap an action, so that it ignores calls while it runs, such as the second of a double click. */
export function oneAtATime(action) {
  let running = null;
  return (...given) => (running ??= action(...given).finally(() => (running = null)));
}

/** Wrap what a button beside the picture does. */
export const action = (perform) => oneAtATime(reportingTo("action-error", perform));

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
