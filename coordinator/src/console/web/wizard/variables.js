// A job's `${variables}`.

/** @import {Draft} from "./draft.js" */
import { h } from "../dom.js";
import { input } from "../parts.js";
import { checkedField } from "./fields.js";
import { secretVariables } from "./passwords.js";
import { variablesIn } from "./spelling.js";

const BRACED = /\$\{([\w.-]+)\}/g;
const DATE = /^(bizdate|bizmonth|cyctime|gmtdate|(yyyy|yy|mm|dd)([-._]?(yyyy|yy|mm|dd))*(-\d+)*)$/i;

/**
 * Whether a schedule gives the variable its value.
 * @param {string} name
 */
export const isDate = (name) => DATE.test(name);

/**
 * @param {string} text
 * @param {Record<string, string>} values
 */
export const substitute = (text, values) => text.replace(BRACED, (mention, name) => values[name] || mention);

/**
 * Whether no variable and no date is left in it.
 * @param {string} text
 */
export const isFilled = (text) => !/\$\{[\w.+*-]+\}|\$\[(yy|mm|dd|hh|add_months)/i.test(text);

/**
 * @param {Draft} draft
 * @param {string} text
 * @param {() => unknown} changed
 * @param {import("../dom.js").Props} [events]
 * @param {(name: string) => boolean} [isAsked]
 */
export function variableFields(draft, text, changed, events = {}, isAsked = () => true) {
  const isSecret = secretVariables(text);
  const fields = variablesIn(text)
    .filter(isAsked)
    .map((name) => {
      draft.variables[name] ??= "";
      const hidden = isSecret(name) ? { type: "password", autocomplete: "new-password" } : {};
      const props = { id: `variable-${name}`, name, ...hidden, ...events };
      return checkedField(draft, `\${${name}}`, input(draft.variables, name, props, changed));
    });
  return fields.length > 0 && h("div", { class: "fields variables" }, fields);
}
