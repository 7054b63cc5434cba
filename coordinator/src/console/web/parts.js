// The pieces that pages are made of.

/** @import {Child, Props} from "./dom.js" */
import { h } from "./dom.js";

/** @typedef {"neutral" | "busy" | "good" | "warning" | "bad"} Tone */

const ICONS = {
  neutral: "M8 14.5a6.5 6.5 0 1 0 0-13 6.5 6.5 0 0 0 0 13ZM8 7.5V11M8 5v.1",
  busy: "M14.5 8A6.5 6.5 0 1 1 8 1.5",
  good: "m3 8.5 3.2 3.2L13 4.8",
  warning: "M8 2 1.5 13.5h13L8 2ZM8 6.5v3M8 11.5v.1",
  bad: "M8 14.5a6.5 6.5 0 1 0 0-13 6.5 6.5 0 0 0 0 13ZM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  arrow: "M2.5 8h11M9.5 4l4 4-4 4",
  plus: "M8 3v10M3 8h10",
  download: "M8 2v8M4.5 6.8 8 10.3l3.5-3.5M2.5 13.5h11",
  moon: "M13.5 9.6A6 6 0 0 1 6.4 2.5a6 6 0 1 0 7.1 7.1Z",
  sun: "M8 11a3 3 0 1 0 0-6 3 3 0 0 0 0 6ZM8 1v1M8 14v1M1 8h1M14 8h1M3 3l.8.8M12.2 12.2l.8.8M3 13l.8-.8M12.2 3.8 13 3",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  return h(
    "svg",
    { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": true },
    h("path", { d: ICONS[name] }),
  );
}

/**
 * @param {Props} props
 * @param {...Child} children
 */
export function button(props, ...children) {
  return h("button", { type: "button", ...props, class: `button ${props.class ?? ""}` }, children);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/**
 * @param {Tone} tone
 * @param {string} text Without it there is no notice.
 * @param {...Child} actions
 */
export function notice(tone, text, ...actions) {
  const role = tone === "bad" ? "alert" : "status";
  return text && h("div", { class: `notice ${tone}`, role }, icon(tone), h("p", {}, text), actions);
}

/**
 * @param {Child | Child[]} title
 * @param {Child} subtitle
 * @param {...Child} actions
 */
export function heading(title, subtitle, ...actions) {
  const words = h("div", {}, h("h1", { tabindex: -1 }, title), h("p", { class: "muted" }, subtitle));
  return h("div", { class: "heading" }, words, h("div", { class: "actions" }, actions));
}

/**
 * @param {{title: string, id?: string, tools?: Child[]}} head
 * @param {...(Child | Child[])} children
 */
export function card({ title, id, tools = [] }, ...children) {
  const header = h("header", {}, h("h2", {}, title), h("div", { class: "actions" }, tools));
  return h("section", { class: "card", id }, header, ...children);
}

/**
 * @param {string} title
 * @param {string} text
 * @param {...Child} actions
 */
export function empty(title, text, ...actions) {
  return h("div", { class: "card empty" }, h("h2", {}, title), h("p", { class: "muted" }, text), actions);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} detail
 */
export function figure(label, value, detail = "") {
  return h("div", { class: "figure" }, h("span", {}, label), h("strong", {}, value), h("small", {}, detail));
}

/**
 * @param {Tone} tone
 * @param {number} fraction
 * @param {string} label
 */
export function bar(tone, fraction, label) {
  const aria = { role: "progressbar", "aria-label": label, "aria-valuenow": Math.floor(fraction * 100) };
  return h("div", { class: `bar ${tone}`, ...aria }, h("div", { style: `width: ${fraction * 100}%` }));
}

/**
 * @param {string} label
 * @param {(string | {number: string})[]} columns
 * @param {(Child | Child[])[][]} rows
 * @param {string[]} [keys] One for each row, if rows come and go while one may have the focus.
 */
export function table(label, columns, rows, keys) {
  const props = columns.map((column) =>
    typeof column === "string" ? { "data-title": column } : { "data-title": column.number, class: "number" },
  );
  const titles = props.map((own) => h("th", own, own["data-title"]));
  const body = rows.map((cells, row) =>
    h(
      "tr",
      { key: keys?.[row] },
      cells.map((cell, place) => h("td", props[place], cell)),
    ),
  );
  const contents = h(
    "table",
    { "aria-label": label },
    h("thead", {}, h("tr", {}, titles)),
    h("tbody", { "data-keyed": keys !== undefined }, body),
  );
  return h("div", { class: "table" }, contents);
}

/** @param {string | null} text */
export const datum = (text) =>
  text === null ? h("i", { class: "null" }, "NULL") : h("bdi", { class: "datum", title: text }, text);

/**
 * @template {string} Value
 * @param {string} label
 * @param {[Value, string][]} choices
 * @param {Value} chosen
 * @param {(value: Value) => unknown} choose
 */
export function toggle(label, choices, chosen, choose) {
  const buttons = choices.map(([value, text]) =>
    h("button", { type: "button", "aria-pressed": value === chosen, onclick: () => choose(value) }, text),
  );
  return h("div", { class: "toggle", role: "group", "aria-label": label }, buttons);
}

/**
 * @param {string} label
 * @param {Child | Child[]} control
 * @param {string} hint
 */
export function field(label, control, hint = "") {
  return h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));
}

/**
 * An input that shows and sets `owner[key]`.
 * @template {string} Key
 * @param {Record<NoInfer<Key>, string>} owner
 * @param {Key} key
 * @param {Props} props
 * @param {() => unknown} [changed]
 */
export function input(owner, key, props, changed) {
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    owner[key] = target.value;
    return changed?.();
  };
  return h("input", { autocomplete: "off", spellcheck: "false", ...props, value: owner[key], oninput });
}

/**
 * The same for a choice among values, each with its text.
 * @template {string} Key
 * @param {Record<NoInfer<Key>, string>} owner
 * @param {Key} key
 * @param {Props} props
 * @param {string[][]} choices
 * @param {() => unknown} [changed]
 */
export function select(owner, key, props, choices, changed) {
  /** @param {{target: HTMLSelectElement}} event */
  const onchange = ({ target }) => {
    owner[key] = target.value;
    return changed?.();
  };
  const options = choices.map(([value, text]) => h("option", { value }, text));
  return h("select", { ...props, value: owner[key], onchange }, options);
}
