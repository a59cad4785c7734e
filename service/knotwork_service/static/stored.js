// Stored models: their list, and storing, reporting on and deleting one.

import { everything, json, send } from "./api.js";
import { action, byId, download, element, inTurn, oneAtATime, reportingTo } from "./dom.js";
import { specOf } from "./draft.js";
import { METHODS } from "./methods.js";
import { change, clear, follow, state, withModel } from "./state.js";

const list = byId("models");
const open = inTurn(reportingTo("models-error", async (id) => change(await withModel(id))));
const titleOf = ({ formula, y, x }) => formula ?? `${y} by ${[x].flat().join(", ")}`;

const listModels = reportingTo("models-error", async (after = "") => {
  const { models, next } = await json({ path: "models", query: { limit: 20, after } });
  if (!after) list.replaceChildren();
  list.append(...models.map((model) => element("li", {}, button(model))));
  Object.assign(byId("more"), { hidden: !next, onclick: oneAtATime(() => listModels(next)) });
  markModel();
});

function markModel() {
  for (const each of list.querySelectorAll("button")) each.ariaCurrent = each.value === state.model?.id;
}

function button({ id, names, spec, created }) {
  const when = new Date(created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const about = `${METHODS[spec.method]?.label ?? spec.method} · ${when}`;
  const lines = [element("span", {}, names.join(", ") || titleOf(spec)), element("small", {}, about)];
  return element("button", { value: id, onclick: () => open(id) }, ...lines);
}

const store = action(async (form) => {
  const { draft, dataset, model } = state;
  if (model) return;
  const name = form.elements.name.value.trim() || null;
  const owner = name && (await everything("models")).find(({ names }) => names.includes(name));
  const question = owner && `“${name}” is the name of another model, ${titleOf(owner.spec)}. Move the name to this one?`;
  if (owner && !confirm(`${question} Predictions asked for by that name will then come from this model.`)) return;
  const { id } = await json({ path: "fit", body: { spec: specOf(draft, dataset), dataset: dataset.id, name } });
  form.reset();
  await listModels();
  if (state.draft !== draft) return; // the user has moved on
  change(await withModel(id));
  byId("report").focus();
});

byId("save").onsubmit = (event) => {
  event.preventDefault();
  document.querySelector("main").scrollTo(0, 0); // Firefox scrolls away from the figures when the bar takes the focus
  store(event.target);
};
byId("report").onclick = action(async () => {
  const { id, names } = state.model;
  download(await (await send({ path: `models/${id}/report` })).blob(), `${names[0] ?? id}.html`);
});
byId("delete").onclick = action(async () => {
  if (!confirm("Delete this model? It cannot be brought back.")) return;
  await send({ path: `models/${state.model.id}`, method: "DELETE" });
  if (state.draft) change({ model: undefined }, { replaces: true });
  else clear({ replaces: true });
  await listModels();
});
follow(markModel);
listModels();
