// Fields that show what is wrong with them.

/** @import {Draft} from "./draft.js" */
/** @import {Child, Props, View} from "../dom.js" */
import { h } from "../dom.js";
import { field, icon } from "../parts.js";

/** @param {string} message */
export const problem = (message) =>
  message && h("span", { class: "verdict bad problem", role: "alert" }, icon("bad"), message);

/**
 * What the last check found at a field.
 * @param {Draft} draft
 * @param {unknown} id
 */
export const problemAt = ({ problems }, id) =>
  problems.flatMap(({ field, message }) => (field === id ? message : [])).join("\n");

/**
 * @param {Draft} draft
 * @param {View} control
 * @param {string} message
 * @returns {View}
 */
export function marked(draft, control, message) {
  const { props } = control;
  return {
    ...control,
    props: { ...props, "aria-invalid": message ? true : null, autofocus: draft.focus === props.id },
  };
}

/**
 * `error` is one that is known before the job is checked.
 * @param {Draft} draft
 * @param {string} label
 * @param {View} control
 * @param {{hint?: string, error?: string}} [words]
 */
export function checkedField(draft, label, control, { hint = "", error = "" } = {}) {
  const message = error || problemAt(draft, control.props.id);
  return field(label, [marked(draft, control, message), problem(message)], hint);
}

/**
 * The attribute gives a box only its first state, so one whose state changes is made anew.
 * @param {Props} props
 * @param {boolean} checked
 * @param {(checked: boolean) => unknown} set
 * @param {...Child} label
 */
export function checkbox(props, checked, set, ...label) {
  const hasFocus = document.activeElement?.id === props.id;
  const state = { key: String(checked), checked, autofocus: hasFocus, onchange: () => set(!checked) };
  return h("label", { class: "checkbox" }, h("input", { type: "checkbox", ...props, ...state }), h("span", {}, label));
}

/**
 * A box that shows and sets `owner[key]`.
 * @template {string} Key
 * @param {Record<NoInfer<Key>, boolean>} owner
 * @param {Key} key
 * @param {string} label
 * @param {string} hint
 */
export function option(owner, key, label, hint) {
  const id = key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  return checkbox({ id }, owner[key], (checked) => (owner[key] = checked), label, h("small", {}, hint));
}

/**
 * Enter would otherwise go on to the next step.
 * @param {() => unknown} act
 * @returns {(event: KeyboardEvent) => unknown}
 */
export const onEnter = (act) => (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  return act();
};
