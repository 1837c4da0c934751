// Building elements, and bringing the page in line with them. Strings only ever become text nodes and attributes.

const SVG = new Set(["svg", "g", "path", "line", "title"]);

export const $ = (selector) => document.querySelector(selector);

// As in h("a.chip", { href }, "text"). An attribute or a child that is null or false is left out.
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

// Changes only what differs, so that focus, a selection and a tap in progress outlast each update.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", {}, children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

// An element with `data-key` is never reused for another key: a button must not come to mean another member.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  const nodes = [...wanted.childNodes].map((node) => patch(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

function patch(old, wanted) {
  if (!old) return wanted;
  if (old.isEqualNode(wanted)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = wanted.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, wanted);
  return old;
}
