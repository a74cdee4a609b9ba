import js from "@eslint/js";
import globals from "globals";

// Text comes from links and traces, so nothing may parse text as markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "write"].map((property) => ({ property }));

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error", "no-eval": "error" } },
  {
    files: ["web/**"],
    languageOptions: { globals: { ...globals.browser, FileReaderSync: "readonly" } },
    rules: { "no-restricted-properties": ["error", ...markup] },
  },
  { files: ["tests/**", "tools/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
