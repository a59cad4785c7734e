// The picture, and how it follows the state.

import { curl, json, send } from "./api.js";
import "./data.js";
import { action, byId, download, element, reportingTo } from "./dom.js";
import { draftOf, specOf } from "./draft.js";
import { showSize, showSpecError } from "./form.js";
import "./judge.js";
import { METHODS } from "./methods.js";
import { clearPlot, draw, showFacts } from "./plot.js";
import "./predict.js";
import { change, follow, readAddress, state } from "./state.js";
import "./stored.js";
import { VIEWS } from "./views.js";
import { plain } from "./words.js";

const ROWS_GONE = "This model's rows are no longer on the server, so this picture cannot be drawn. It still predicts.";
let picture; // the view and the call that the picture on screen came from
let running = null;
let isBehind = false;

/** While the slider moves, each fit finishes and the newest position follows it. Any other change cancels. */
async function refresh(isSliding = false) {
  isBehind = isSliding && running?.isSliding;
  if (isBehind) return;
  running?.abort();
  const own = (running = Object.assign(new AbortController(), { isSliding }));
  const { model, dataset, draft, judged, by } = state;
  byId("welcome").hidden = Boolean(model || dataset);
  byId("result").hidden = !(model || dataset);
  byId("plot").ariaBusy = true;
  if (model || dataset) await show({ model, draft, judged, by, dataset: dataset?.id, spec: model?.spec ?? specOf(draft, dataset) }, own.signal);
  if (running !== own) return;
  running = null;
  byId("plot").ariaBusy = false;
  if (isBehind) refresh(true);
}

async function show(subject, signal) {
  const view = Object.hasOwn(VIEWS, state.view) && VIEWS[state.view].suits(subject) ? state.view : "fit";
  const { facts, remarks, proposal } = VIEWS[view];
  offerControls(subject, view);
  let fault = null;
  try {
    const call = await VIEWS[view].call(subject, signal);
    const chart = await json(inFormat(call, "vega-lite"), signal);
    await draw(chart, signal);
    signal.throwIfAborted();
    picture = { view, call };
    const answer = (facts && subject.model) || chart.usermeta;
    const warnings = answer?.warnings?.map(({ message }) => plain(message, subject.spec.method === "gam"));
    showFacts(facts?.(chart.usermeta) ?? {}, warnings, remarks?.(answer, subject));
    byId("curl").textContent = curl(inFormat(call, "svg"), `${view}.svg`);
    const field = METHODS[state.draft?.method]?.size?.field;
    if (facts && field && !(field in state.draft)) showSize(answer.spec[field] ?? answer.metrics.edf);
    const proposed = proposal?.(answer, subject);
    if (proposed) propose(proposed);
  } catch (error) {
    if (signal.aborted) return;
    fault = error;
  }
  const isInSpec = !subject.model && fault?.status === 422;
  showSpecError(isInSpec ? fault.message : "");
  byId("view-error").textContent = isInSpec ? "" : fault?.status === 409 && facts ? ROWS_GONE : plain(fault?.message ?? "");
  byId("result").classList.toggle("stale", Boolean(fault));
  for (const button of document.querySelectorAll("[data-format], #copy, #save button")) button.disabled = Boolean(fault);
}

const inFormat = (call, format) => ({ ...call, query: { ...call.query, format } });

function offerControls(subject, view) {
  for (const tab of byId("views").querySelectorAll("input")) {
    tab.parentElement.hidden = !VIEWS[tab.value].suits(subject);
    tab.checked = tab.value === view;
  }
  byId("save").hidden = Boolean(subject.model) || !VIEWS[view].facts;
  byId("report").hidden = byId("delete").hidden = !subject.model;
  byId("judge").hidden = view !== "evaluation";
  byId("adopt").hidden = true;
  byId("action-error").textContent = "";
}

function propose({ spec, label }) {
  const onclick = () => {
    change({ draft: draftOf(spec, state.dataset, state.draft), view: VIEWS[state.view]?.facts ? state.view : "fit" });
    byId("views").querySelector(":checked").focus();
  };
  Object.assign(byId("adopt"), { hidden: false, textContent: label, onclick });
}

for (const [value, { label }] of Object.entries(VIEWS)) {
  const onchange = () => change({ view: value });
  byId("views").append(element("label", {}, element("input", { type: "radio", name: "view", value, onchange }), label));
}

for (const button of document.querySelectorAll("[data-format]")) {
  const { format } = button.dataset;
  button.onclick = action(async () => {
    const { view, call } = picture;
    download(await (await send(inFormat(call, format))).blob(), `${view}.${format}`);
  });
}
byId("copy").onclick = action(async () => {
  getSelection().selectAllChildren(byId("curl"));
  if (!navigator.clipboard) throw new Error("The browser copies only over HTTPS. The command is selected: press Ctrl+C.");
  await navigator.clipboard.writeText(byId("curl").textContent);
});

follow((before, isSliding) => {
  const isNewSubject = before.dataset?.id !== state.dataset?.id || (state.model && state.model.id !== before.model?.id);
  if (isNewSubject || before.view !== state.view) clearPlot();
  if (isNewSubject) scrollTo(0, 0); // on a phone, the lists are far below the picture
  byId("address-error").textContent = "";
  refresh(isSliding);
});
onpopstate = reportingTo("address-error", readAddress);
onpopstate();
