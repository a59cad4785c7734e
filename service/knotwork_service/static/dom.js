// The page's few ways to touch the document. Strings always become text, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const options = (values) => values.map((value) => new Option(value, value));

export const short = (number) =>
  number.toLocaleString("en", Math.abs(number) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });

/** Wrap an action, so that its failure shows in the element with this id. */
export const reportingTo = (id, action) => async (...given) => {
  byId(id).textContent = "";
  try {
    await action(...given);
  } catch (error) {
    byId(id).textContent = error.message;
  }
};

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
