// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";

/** `h("button.quiet", {onclick}, "Text")`. The attributes may be left out. */
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);
export const svg = (name, ...rest) => build((tag) => document.createElementNS(SVG, tag), name, rest);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const node = create(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(node.style, value);
    else node.setAttribute(key, value === true ? "" : value);
  }
  return fill(node, rest);
}

/** Replaces the children. Lists are flattened and what is falsy is left out, so `test && child` works. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

const signatures = new WeakMap();

/** Shows one child for each item. Those of unchanged items stay, with their selection and scroll. */
export function sync(parent, items, render) {
  const spare = new Map([...parent.children].map((child) => [signatures.get(child), child]));
  const wanted = items.map((item) => {
    const signature = JSON.stringify(item);
    const child = spare.get(signature) ?? render(item);
    spare.delete(signature);
    signatures.set(child, signature);
    return child;
  });
  keepingState(parent, () => {
    const kept = new Set(wanted);
    for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
    let next = parent.firstChild;
    for (const child of wanted) {
      if (child === next) next = child.nextSibling;
      else parent.insertBefore(child, next);
    }
  });
  return parent;
}

/** Carries focus and open folds across a change, to the elements that have the same `data-key`. */
export function keepingState(parent, change) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const open = [...parent.querySelectorAll("[open] > summary[data-key]")].map((each) => each.dataset.key);
  change();
  const find = (key) => parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  for (const key of open) find(key)?.parentElement.setAttribute("open", "");
  if (focused) find(focused)?.focus({ preventScroll: true });
}

/** A fold whose content is built when it is first opened. */
export function fold(name, key, summary, content) {
  const node = h(`details.${name}`, h("summary", { "data-key": key }, summary));
  node.addEventListener("toggle", () => node.append(content()), { once: true });
  return node;
}

export function onSubmit(handler) {
  return (event) => {
    event.preventDefault();
    handler(event.submitter);
  };
}
