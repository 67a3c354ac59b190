// Elements and text. Strings only ever become text nodes, so nothing that a user wrote is markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** Leaves what has not changed alone, so that selected text stays selected. */
export function fill(id, ...children) {
  const [old, fresh] = [byId(id), byId(id).cloneNode()];
  fresh.append(...children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

export const count = (number, one, many = `${one}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

const rounded = (number) => Number(number.toPrecision(3));

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, rounded(bytes))) / 3));
  return `${rounded(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const duration = (ms) => (ms < 1000 ? `${rounded(ms)} ms` : `${rounded(ms / 1000)} s`);

/** With a true minus, at which no line breaks. */
export const exponential = (number) => number.toExponential(1).replace("-", "−");
