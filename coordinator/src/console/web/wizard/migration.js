// Step 2 for a whole database: which tables move, and how.

import { h } from "../dom.js";
import { t } from "../language.js";
import { card, input } from "../parts.js";
import { checkedField, option, problem, problemAt } from "./fields.js";

/** @type {import("./page.js").Step} */
export const migrationStep = {
  title: () => t("Tables and schema"),

  view(draft) {
    const hint = t("Names or patterns with * and ?, separated by commas.");
    const include = input(draft, "include", { id: "include", class: "code", placeholder: t("Every table") });
    const exclude = input(draft, "exclude", { id: "exclude", class: "code", placeholder: "tmp_*, audit.*" });
    const patterns = [
      checkedField(draft, t("Tables to take"), include, { hint }),
      checkedField(draft, t("Tables to leave out"), exclude, { hint }),
    ];
    const options = [
      option(
        draft,
        "overwrite",
        t("Replace tables that hold rows"),
        t("The old ones stay in use until the new ones are whole. Without this, only empty tables are replaced."),
      ),
      problem(problemAt(draft, "overwrite")),
      !draft.target.isFiles &&
        !draft.translatesSchema &&
        option(draft, "keepOwners", t("Carry over owners and privileges"), t("The target needs the same roles.")),
      draft.translatesSchema &&
        option(draft, "lowercase", t("Put all names in lower case"), t("So that they need no quotes.")),
      draft.canFollow &&
        option(
          draft,
          "follows",
          t("Then follow the source's changes"),
          t("The job runs on, and the source keeps its log, until drover migrate --cutover or --release."),
        ),
    ];
    return [
      card(
        { title: `${draft.source.title} → ${draft.target.title}`, id: "migration" },
        h("div", { class: "fields" }, patterns),
        options,
      ),
    ];
  },
};
