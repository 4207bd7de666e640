const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["crates/**"], languageOptions: { sourceType: "script", globals: globals.browser } },
  // Tests hand some of their functions to the browser.
  { files: ["tests/**"], languageOptions: { sourceType: "commonjs", globals: { ...globals.node, ...globals.browser } } },
];
