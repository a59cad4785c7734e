// Predictions from the stored model on screen: for a row typed in, or for a file.

import { json, send } from "./api.js";
import { byId, download, element, reportingTo, short, showItems, showPairs } from "./dom.js";
import { hasClasses, hasLags, isSurvival, parameterLabel } from "./methods.js";
import { follow, state } from "./state.js";
import { plain, spoken } from "./words.js";

const form = byId("predict");
const { interval, time } = form.elements;
let running;

/** Enough digits for about three of the distance between the numbers, so that 51.500 differs from 51.504. */
function toldApart(numbers) {
  const [size, width] = [Math.max(...numbers.map(Math.abs)), Math.max(...numbers) - Math.min(...numbers)];
  const digits = Math.min(width ? Math.max(4, Math.ceil(Math.log10(size / width)) + 2) : 6, 15);
  return (number) => number.toLocaleString("en", { maximumSignificantDigits: digits, useGrouping: size >= 1e4 });
}

/** A model that gives gaps an effect of their own takes a blank. */
function field({ name, type, range, levels: labels }, takesGaps) {
  const levels = type === "boolean" ? ["FALSE", "TRUE"] : labels;
  if (levels) {
    const options = levels.map((level) => new Option(level, level));
    return element("label", {}, name, element("select", {}, ...options, ...(takesGaps ? [new Option("(missing)", "")] : [])));
  }
  if (!range) return element("label", {}, name, element("input", { required: !takesGaps })); // too many levels to list
  const isNumber = type === "number";
  const written = isNumber ? toldApart(range) : String;
  const middle = (range[0] + range[1]) / 2;
  const value = isNumber ? written(range.every(Number.isInteger) ? Math.round(middle) : middle).replaceAll(",", "") : range[1];
  const input = element("input", { required: !takesGaps, value, ...(isNumber && { type: "number", step: "any" }) });
  return element("label", {}, name, input, element("small", {}, `fitted on ${range.map((end) => written(end)).join(" to ")}`));
}

const cell = ({ type }, { value }) => (!value ? null : type === "number" ? Number(value) : type === "boolean" ? value === "TRUE" : value);

/** What to ask for beside the prediction. */
const options = () => ({
  ...(!hasClasses(state.model.spec) && { interval: interval.value }),
  ...(time.value && { times: [Number(time.value)] }),
});

const predictRow = reportingTo("predict-error", async () => {
  running?.abort();
  const { signal } = (running = new AbortController());
  const { id, inputs, spec } = state.model;
  if (hasLags(spec)) return;
  const fields = [...byId("inputs").querySelectorAll("input, select")];
  try {
    byId("prediction").ariaBusy = true;
    if (![...fields, time].every((each) => each.validity.valid)) return; // a number is half typed
    const row = Object.fromEntries(inputs.map((input, place) => [input.name, cell(input, fields[place])]));
    const answer = await json({ path: "predict", body: { model: id, data: [row], ...options() } }, signal);
    show(figures(answer, spec), answer.warnings.map(({ message }) => plain(message)));
  } catch (error) {
    if (signal.aborted) return;
    show([]);
    throw error;
  }
});

/** A number and its interval, as labelled texts. */
function withInterval(label, [value], [lower] = [], [upper] = []) {
  const written = toldApart([value, lower, upper].filter((each) => each != null));
  const shown = (number) => (number == null ? "none" : written(number));
  return [[label, shown(value)], ...(lower == null ? [] : [["95% interval", `${shown(lower)} to ${shown(upper)}`]])];
}

function figures(answer, spec) {
  const each = (name, label) => Object.entries(answer[name] ?? {}).map(([key, [value]]) => [label(key), value == null ? "none" : short(value)]);
  const survival = ([time, values]) => withInterval(`Survival past ${time}`, values, answer.survival_lower?.[time], answer.survival_upper?.[time]);
  if (answer.probabilities) return [["Likeliest", answer.prediction[0] ?? "none"], ...each("probabilities", (name) => `Probability of ${name}`)];
  const label = isSurvival(spec) ? "Relative hazard" : spec.event ? `Probability of ${spec.event}` : "Prediction";
  return [
    ...withInterval(label, answer.prediction, answer.lower, answer.upper),
    ...Object.entries(answer.survival ?? {}).flatMap(survival),
    ...each("parameters", parameterLabel),
    ...Object.entries(answer.quantiles ?? {}).flatMap(([share, values]) => withInterval(`${short(100 * share)}% quantile`, values)),
  ];
}

function show(figures, warnings = []) {
  byId("prediction").ariaBusy = false;
  showPairs("prediction", figures);
  showItems("predict-warnings", warnings);
}

const predictFile = reportingTo("predict-error", async (file) => {
  const body = new FormData();
  for (const [name, value] of Object.entries({ model: state.model.id, ...options(), file })) {
    body.append(name, Array.isArray(value) ? JSON.stringify(value) : value);
  }
  const reply = await send({ path: "predict", body, accept: "text/csv" });
  download(await reply.blob(), "predictions.csv");
  const warnings = reply.headers.get("Knotwork-Warnings");
  byId("predicted").textContent = `Saved predictions.csv, in the order of ${file.name}.${warnings ? ` Warnings: ${spoken(warnings)}.` : ""}`;
});

form.oninput = ({ target }) => target.type === "file" || predictRow();
form.onsubmit = (event) => event.preventDefault();
byId("new-rows").onchange = ({ target }) => {
  byId("predicted").textContent = "";
  if (target.files[0]) predictFile(target.files[0]);
  target.value = "";
};
follow((before) => {
  const { model } = state;
  form.hidden = !model;
  if (!model || model.id === before.model?.id) return;
  byId("inputs").replaceChildren(...model.inputs.map((input) => field(input, model.spec.missing === "effect")));
  byId("inputs").hidden = byId("prediction").hidden = hasLags(model.spec);
  byId("history").hidden = !hasLags(model.spec);
  interval.parentElement.hidden = hasClasses(model.spec) || isSurvival(model.spec);
  time.parentElement.hidden = !isSurvival(model.spec);
  time.value = "";
  byId("predicted").textContent = "";
  interval.value = model.spec.method === "tree" ? "prediction" : "confidence"; // a tree has no interval for its mean
  show([]);
  predictRow();
});
