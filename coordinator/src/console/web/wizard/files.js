// The fields of an end that is files.

/** @import {Draft} from "./draft.js" */
/** @import {End} from "./end.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { input, select } from "../parts.js";
import { checkedField } from "./fields.js";

const FORMATS = [
  ["csv", "CSV"],
  ["tsv", "TSV"],
  ["jsonl", "JSON Lines"],
  ["xlsx", "Excel"],
  ["parquet", "Parquet"],
  ["orc", "ORC"],
];

/**
 * @param {Draft} draft
 * @param {End} end
 */
export function fileFields(draft, end) {
  const isSource = end.side === "source";
  const placeholder = isSource ? "/data/in/orders-*.csv" : "s3://lake/shop/";
  const path = input(end, "path", { id: `${end.side}-path`, class: "code", placeholder });
  const what = isSource
    ? t("A file, a folder or a pattern, which is read as one table.")
    : draft.kind === "tables"
      ? t("A file for one table, or a folder that ends in /, with a folder for each table.")
      : t("A folder, which gets a folder for each table.");
  const hint = `${what} ${t("On S3, HDFS, SFTP, FTP, or below a worker's --allow-path.")}`;
  const formats = [["", t("By the file's name")], ...FORMATS, ...(isSource ? [] : [["delta", "Delta Lake"]])];
  const format = select(end, "fileType", { id: `${end.side}-format` }, formats);
  return [
    checkedField(draft, t("Path"), path, { hint }),
    draft.kind === "tables" &&
      checkedField(draft, t("Format"), format, { hint: isSource ? "" : t("A folder gets Parquet unless you choose.") }),
    end.store && h("div", { class: "fields" }, storeFields(draft, end)),
  ];
}

/**
 * @param {Draft} draft
 * @param {End} end
 */
function storeFields(draft, end) {
  /** @type {(label: string, key: "username" | "endpoint" | "region" | "hostKey", placeholder?: string) => import("../dom.js").View} */
  const text = (label, key, placeholder) =>
    checkedField(draft, label, input(end, key, { id: `${end.side}-${key}`, placeholder }));
  const isS3 = end.store === "s3";
  const props = { id: `${end.side}-password`, type: "password", autocomplete: "new-password" };
  const secret = input(end, "password", props, () => (end.hadPassword = false));
  const error = end.lacksPassword ? t("Type the password again: a reload does not keep it.") : "";
  return [
    isS3 && text(t("Endpoint"), "endpoint", "AWS"),
    isS3 && text(t("Region"), "region", "us-east-1"),
    text(isS3 ? t("Access key") : t("User"), "username"),
    checkedField(draft, isS3 ? t("Secret key") : t("Password"), secret, { error }),
    end.store === "sftp" && text(t("Host key"), "hostKey", "SHA256:…"),
  ];
}
