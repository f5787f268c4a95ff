// ESLint's recommended rules. The worker's scripts run in a browser, and all others on Node.

const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { ignores: ["worker/**"], languageOptions: { globals: globals.node } },
  { files: ["worker/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
];
