// Pages describe what they show, and this brings the document in line, so that focus and selection outlive updates.
// Text only ever becomes a text node or an attribute's value: nothing here parses markup.

/** @typedef {{tag: string, props: Props, children: (View | string)[]}} View */
/** @typedef {View | string | false | null | undefined} Child */
/** @typedef {{[name: string]: string | number | boolean | null | undefined | ((event: any) => unknown)}} Props */

const SVG_TAGS = new Set(["svg", "path"]);

/** @type {WeakMap<Node, Props>} */
const shown = new WeakMap();
/** @type {() => Child[]} */
let root = () => [];
let isDue = false;

/**
 * A child that is left out keeps its place, so that its siblings stay the same elements when it appears.
 * An element is replaced only if its tag or its `key` changes.
 * @param {string} tag
 * @param {Props} props
 * @param {...(Child | Child[])} children
 * @returns {View}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props, children: children.flat().map((child) => child || "") };
}

/** @param {() => Child[]} view */
export function mount(view) {
  root = view;
  addEventListener("click", dropSecondClick, { capture: true });
  redraw();
}

/**
 * The first click of a double click may have put another button under the pointer.
 * @param {MouseEvent} event
 */
function dropSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button"))) return;
  event.preventDefault();
  event.stopPropagation();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    patchChildren(document.body, h("body", {}, root()).children);
  });
}

/**
 * @param {Element} parent
 * @param {(View | string)[]} views
 */
function patchChildren(parent, views) {
  const nodes = [...parent.childNodes];
  nodes.slice(views.length).forEach((node) => node.remove());
  views.forEach((view, place) => {
    const old = nodes.at(place);
    const node = old && isSameKind(old, view) ? old : create(view);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
    if (typeof view === "string") {
      if (node.nodeValue !== view) node.nodeValue = view;
    } else {
      patch(/** @type {HTMLElement} */ (node), view);
      if (node !== old && view.props.autofocus) /** @type {HTMLElement} */ (node).focus();
    }
  });
}

/**
 * Lets each child keep its element, and so the focus, when others come or go before it.
 * @param {Element} parent
 * @param {View[]} views
 */
function alignByKey(parent, views) {
  const elements = new Map([...parent.children].map((element) => [shown.get(element)?.key, element]));
  const wanted = new Set(views.map((view) => view.props.key));
  elements.forEach((element, key) => wanted.has(key) || element.remove());
  views.forEach((view, place) => {
    const node = elements.get(view.props.key) ?? create(view);
    if (!shown.has(node)) shown.set(node, { key: view.props.key });
    if (parent.children[place] !== node) parent.insertBefore(node, parent.children[place] ?? null);
  });
}

/**
 * @param {Node} node
 * @param {View | string} view
 */
function isSameKind(node, view) {
  if (typeof view === "string") return node instanceof Text;
  return node instanceof Element && node.localName === view.tag && shown.get(node)?.key === view.props.key;
}

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode(view);
  if (SVG_TAGS.has(view.tag)) return document.createElementNS("http://www.w3.org/2000/svg", view.tag);
  return document.createElement(view.tag);
}

/**
 * @param {HTMLElement} element
 * @param {View} view
 */
function patch(element, { props, children }) {
  const old = shown.get(element) ?? {};
  shown.set(element, props);
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (value === old[name] || name === "key" || (name === "value" && element.localName !== "option")) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), dispatch);
    // The content security policy forbids the attribute.
    else if (name === "style") element.style.cssText = String(value ?? "");
    else if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, String(value));
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  if (props["data-keyed"]) alignByKey(element, /** @type {View[]} */ (children));
  patchChildren(element, children);
  // Last, since a select can take only the value of an option that it has.
  if ("value" in props && "value" in element && element.value !== props.value) {
    element.value = props.value;
  }
}

/** @param {Event} event */
function dispatch(event) {
  const handler = shown.get(/** @type {Node} */ (event.currentTarget))?.[`on${event.type}`];
  if (typeof handler !== "function") return;
  if (event.type === "submit") event.preventDefault();
  const outcome = handler(event);
  if (outcome instanceof Promise) outcome.finally(redraw);
  redraw();
}
