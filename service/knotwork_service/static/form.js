// The form that makes a spec.

import { byId, element, options, short } from "./dom.js";
import { METHODS, quoted } from "./methods.js";

const form = byId("spec");
const fields = form.elements;
const error = byId("spec-error");
const QUANTILES = [0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97];
let columns = [];
let suggestedFormula = "";

const method = () => METHODS[fields.method.value];
const isNumeric = ({ type }) => type === "number" || type === "date";
const others = () => [...byId("others").querySelectorAll(":checked")].map(({ value }) => value);

/** `onChange(isSliding)` hears of each edit. */
export function startForm(onChange) {
  fields.method.append(...Object.entries(METHODS).map(([name, { label }]) => new Option(label, name)));
  let typing;
  form.oninput = ({ target }) => {
    clearTimeout(typing);
    if (target === fields.formula) {
      typing = setTimeout(onChange, 500);
      return;
    }
    if (target === fields.method) layOut({ family: fields.family?.value });
    if (target === fields.x || target === fields.y) offerOthers();
    if (target === fields.size) fields.automatic.checked = false;
    showSize();
    onChange(target === fields.size);
  };
  form.onsubmit = (event) => event.preventDefault();
}

/** Offer a data set's columns, and start from this spec or else a guess. */
export function useColumns(dataset, spec) {
  form.hidden = !dataset;
  if (!dataset) return;
  columns = dataset.columns;
  const names = columns.map(({ name }) => name);
  const numbers = columns.filter(isNumeric).map(({ name }) => name);
  for (const select of [fields.x, fields.y]) select.replaceChildren(...options(names));
  byId("columns").textContent = `Terms: s(x), te(x, z), ns(x, 4), re(g). Columns: ${names.map(quoted).join(", ")}.`;
  fields.y.value = columns.findLast(({ type }) => type === "number")?.name ?? names.at(-1);
  fields.x.value = [...numbers, ...names].find((name) => name !== fields.y.value) ?? names[0];
  useSpec(spec ?? { method: "smoothing_spline" });
}

export function useSpec(spec) {
  const [x = fields.x.value, ...rest] = [spec.x ?? []].flat();
  [fields.method.value, fields.y.value, fields.x.value] = [spec.method, spec.y ?? fields.y.value, x];
  fields.formula.value = spec.formula ?? suggestedFormula;
  fields.quantiles.checked = Boolean(spec.quantiles);
  layOut(spec);
  offerOthers(rest);
  const { size } = method();
  if (size) setSize(spec[size.field] ?? size.start, spec[size.field] == null);
}

/** Show the method's own fields, with the choices that `spec` makes. */
function layOut(spec) {
  const { size, choices, others } = method();
  const isFormula = fields.method.value === "gam";
  const shown = { y: !isFormula, formula: isFormula, quantiles: isFormula, others, size };
  for (const part of form.querySelectorAll("[data-field]")) part.hidden = !shown[part.dataset.field];
  byId("choices").replaceChildren(
    ...Object.entries(choices).map(([name, values]) => {
      const select = element("select", { name }, ...options(values));
      select.value = spec[name] ?? values[0];
      return element("label", {}, name[0].toUpperCase() + name.slice(1), select);
    }),
  );
  if (isFormula && fields.formula.value === suggestedFormula) fields.formula.value = suggestedFormula = formulaFromColumns();
  if (size) {
    byId("size-name").textContent = size.label;
    fields.size.max = size.values.length - 1;
    setSize(size.start);
  }
  offerOthers();
}

function formulaFromColumns() {
  const inputs = columns.filter(({ name }) => name === fields.x.value || others().includes(name));
  const terms = inputs.map((column) => (isNumeric(column) ? `s(${quoted(column.name)})` : quoted(column.name)));
  return `${quoted(fields.y.value)} ~ ${terms.join(" + ")}`;
}

function offerOthers(checked = others()) {
  const taken = [fields.x.value, fields.y.value];
  const offered = columns.filter((each) => !taken.includes(each.name) && (method().others !== "number" || isNumeric(each)));
  const box = (value) => element("input", { type: "checkbox", value, checked: checked.includes(value) });
  byId("others").replaceChildren(...offered.map(({ name }) => element("label", { className: "check" }, box(name), name)));
  byId("others").parentElement.hidden = !method().others || !offered.length;
}

/** Put the slider as near to a value as it goes. */
export function setSize(value, isAutomatic = false) {
  const distances = method().size.values.map((each) => Math.abs(each - value));
  fields.size.value = distances.indexOf(Math.min(...distances));
  fields.automatic.checked = isAutomatic;
  showSize(value);
}

function showSize(value = method().size?.values[fields.size.value]) {
  byId("size-value").value = fields.size.ariaValueText = value === undefined ? "" : short(value);
}

export function currentSpec() {
  const { size, choices } = method();
  const spec = { method: fields.method.value };
  if (spec.method === "gam") {
    spec.formula = fields.formula.value;
    if (fields.quantiles.checked) spec.quantiles = QUANTILES;
  } else {
    spec.y = fields.y.value;
    spec.x = method().others && others().length ? [fields.x.value, ...others()] : fields.x.value;
  }
  if (size && !fields.automatic.checked) spec[size.field] = size.values[fields.size.value];
  for (const [name, values] of Object.entries(choices)) {
    if (fields[name].selectedIndex > 0) spec[name] = values[fields[name].selectedIndex]; // the first is the API's default
  }
  return spec;
}

/** Show why the spec was refused, under the field that the message names. An empty message clears it. */
export function showSpecError(message) {
  const named = (field) => message.includes(`'${field.value}'`);
  const suspects = [
    [fields.family, /binomial|poisson|gamma|tweedie|family/i.test(message)],
    [fields.formula, fields.method.value === "gam"],
    [fields.size, method().size && new RegExp(`\\b${method().size.field}\\b`).test(message)],
    [fields.x, named(fields.x)],
    [fields.y, named(fields.y)],
  ];
  const cause = message && suspects.find(([field, isNamed]) => field && isNamed)?.[0];
  for (const field of fields) field.ariaInvalid = field === cause ? "true" : null;
  error.replaceChildren(...withMark(message));
  if (cause === fields.formula) cause.parentElement.after(error);
  else if (cause) cause.closest("#spec > *").after(error);
  else form.append(error);
}

/** A caret under the formula would go astray once the lines wrap, so the word above it is marked instead. */
function withMark(message) {
  const [, reason, line, indent] = message.match(/^([^]*)\n(.*)\n( *)\^$/) ?? [];
  if (!line) return message ? [message] : [];
  const [, word, rest] = line.slice(indent.length).match(/^(\w+|.?)(.*)/u);
  return [reason, element("code", {}, line.slice(0, indent.length), element("mark", {}, word || " "), rest)];
}
