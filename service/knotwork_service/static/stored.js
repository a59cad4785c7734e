// The list of stored models.

import { json } from "./api.js";
import { byId, element, reportingTo } from "./dom.js";
import { METHODS } from "./methods.js";

const list = byId("models");

/** `onChoice(model)` hears of each choice. */
export const listModels = reportingTo("models-error", async (onChoice, after = "") => {
  const { models, next } = await json({ path: "models", query: { limit: 20, after } });
  if (!after) list.replaceChildren();
  list.append(...models.map((model) => element("li", {}, button(model, onChoice))));
  Object.assign(byId("more"), { hidden: !next, onclick: () => listModels(onChoice, next) });
});

export function markModel(id) {
  for (const each of list.querySelectorAll("button")) each.ariaCurrent = each.value === id;
}

function button(model, onChoice) {
  const { id, names, spec, created } = model;
  const when = new Date(created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const title = names.join(", ") || (spec.formula ?? `${spec.y} by ${[spec.x].flat().join(", ")}`);
  const lines = [element("span", {}, title), element("small", {}, `${METHODS[spec.method].label} · ${when}`)];
  return element("button", { value: id, onclick: () => onChoice(model) }, ...lines);
}
