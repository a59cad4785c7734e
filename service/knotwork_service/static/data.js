// Choosing rows: a file, a generated example or a data set that the server already has.

import { json, send } from "./api.js";
import { byId, element, reportingTo } from "./dom.js";
import { EXAMPLES, exampleFile } from "./examples.js";

const source = byId("source");
const reading = byId("reading").querySelector("form");
// The server keeps no file names, so this browser remembers them.
const nameOf = (id) => localStorage.getItem(`knotwork-${id}`);

function revealOptionsNamedIn(message) {
  byId("reading").open ||= [...reading.elements].some(({ name }) => message.includes(name));
}

/** `onChoice(dataset, example)` hears of each choice. The data set is undefined once there is none. */
export function startData(onChoice) {
  let datasets = [];
  let lastFile = null;
  const guarded = (action) => reportingTo("data-error", action);

  async function list() {
    ({ datasets } = await json({ path: "datasets" }));
    const label = ({ id, rows, columns }) =>
      `${nameOf(id) ?? columns.slice(0, 3).map((column) => column.name).join(", ")} · ${rows.toLocaleString("en")} rows`;
    const group = (label, options) => element("optgroup", { label, hidden: !options.length }, ...options);
    source.replaceChildren(
      element("option", { value: "", hidden: true }, "Choose…"),
      group("Generated examples", Object.keys(EXAMPLES).map((name) => new Option(name, name))),
      group("Uploaded", datasets.filter(({ id }) => !EXAMPLES[nameOf(id)]).map((each) => new Option(label(each), each.id))),
    );
    source.value = "";
  }

  async function upload(file, name, query) {
    const body = new FormData();
    body.append("file", file);
    byId("data-notes").textContent = `Reading ${name}…`;
    const dataset = await json({ path: "datasets", query, body }).finally(() => byId("data-notes").replaceChildren());
    localStorage.setItem(`knotwork-${dataset.id}`, name);
    await list();
    return dataset;
  }

  const chosen = () => datasets.find(({ id }) => id === source.value || nameOf(id) === source.value);

  async function choose(value) {
    source.value = value;
    if (!chosen() && EXAMPLES[value]) await upload(exampleFile(value), value);
    source.value = value;
    const dataset = chosen();
    byId("data-notes").textContent = dataset?.reading.notes.join(" ") ?? "";
    byId("forget").disabled = !dataset;
    onChoice(dataset, EXAMPLES[value]);
  }

  const read = guarded(async (file) => {
    if (!file) return;
    if (file !== lastFile) reading.reset();
    lastFile = file;
    try {
      await choose((await upload(file, file.name, new FormData(reading))).id);
      revealOptionsNamedIn(byId("data-notes").textContent);
    } catch (error) {
      revealOptionsNamedIn(error.message);
      throw error;
    }
  });

  byId("file").onchange = ({ target }) => {
    read(target.files[0]);
    target.value = ""; // so that the same file can be chosen again, once corrected
  };
  reading.onchange = () => read(lastFile);
  source.onchange = guarded(() => choose(source.value));
  byId("forget").onclick = guarded(async () => {
    if (!confirm("Delete this data set? Models fitted on it will still predict, but cannot be plotted.")) return;
    const { id } = chosen();
    await send({ path: `datasets/${id}`, method: "DELETE" });
    localStorage.removeItem(`knotwork-${id}`);
    await list();
    await choose("");
  });
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    if (event.type === "drop") read(event.dataTransfer.files[0]);
  };
  for (const [name, { about }] of Object.entries(EXAMPLES)) {
    const onclick = guarded(() => choose(name));
    byId("examples").append(element("button", { onclick }, element("b", {}, name), element("small", {}, about)));
  }
  return guarded(list)();
}
