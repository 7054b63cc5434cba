// Step 2 for a target table that the job makes: the source's columns that it gets.

/** @import {Draft} from "./draft.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { card } from "../parts.js";
import { checkbox, problem, problemAt } from "./fields.js";

/** @type {import("./page.js").Step} */
export const newTableStep = {
  title: () => t("Columns"),

  obstacle: ({ source, leftOut }) =>
    source.columns.some(({ name }) => !leftOut.includes(name)) ? "" : t("Choose at least one column."),

  view(draft) {
    const boxes = draft.source.columns.map(({ name, type }, place) => {
      const others = draft.leftOut.filter((other) => other !== name);
      /** @param {boolean} isTaken */
      const set = (isTaken) => (draft.leftOut = isTaken ? others : [...others, name]);
      const label = [h("bdi", { class: "name" }, name), " ", h("code", {}, type)];
      return checkbox({ id: `column-${place}` }, !draft.leftOut.includes(name), set, ...label);
    });
    return [
      card(
        { title: `${draft.source.table} → ${draft.target.table}`, id: "mapping" },
        h("p", { class: "muted" }, t("The new table gets these columns. The last step shows its definition.")),
        problem(problemAt(draft, "mapping")),
        h("div", { class: "fields" }, boxes),
      ),
    ];
  },
};
