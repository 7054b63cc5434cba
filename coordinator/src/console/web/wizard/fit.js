// What it means when a source's type differs from its target's.

/** @import {ColumnPair, Doubt} from "./messages.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { icon } from "../parts.js";

/** @type {Record<Doubt, import("../language.js").Phrase>} */
const DOUBTS = {
  FIT_NARROWER: "Values that the target cannot hold become dirty rows.",
  FIT_SHORTER: "Values that are too long become dirty rows.",
  FIT_PARSED: "Values that are not of the target's form become dirty rows.",
  FIT_ROUNDED: "Values are rounded to the target's scale.",
  FIT_INEXACT: "The target is floating-point, with too few digits for some values.",
  FIT_ZONED: "Values are converted through a time zone.",
  FIT_IMPOSSIBLE: "These types cannot be converted. Use an expression.",
};

/**
 * @param {import("../parts.js").Tone} tone
 * @param {string} text
 */
export const verdict = (tone, text) => h("span", { class: `verdict ${tone}` }, icon(tone), text);

/** @param {ColumnPair} pair */
export function fitOf({ fit, problem }) {
  if (fit === "FIT_UNSPECIFIED") return null;
  if (fit === "FIT_EXACT") return verdict("good", t("Fits"));
  return verdict(fit === "FIT_IMPOSSIBLE" ? "bad" : "warning", problem || t(DOUBTS[fit]));
}
