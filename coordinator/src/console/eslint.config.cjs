// CommonJS, since only `require` follows the NODE_PATH by which scripts/lint finds its tools.
const markupSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

module.exports = [
  require("@eslint/js").configs.recommended,
  {
    rules: {
      // The type check knows the browser's names.
      "no-undef": "off",
      eqeqeq: ["error", "smart"],
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-restricted-properties": ["error", ...markupSinks.map((property) => ({ property }))],
    },
  },
];
