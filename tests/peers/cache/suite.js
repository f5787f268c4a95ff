// Runs the npm package http-cache-tests against the cache at the URL in the first argument, whose app must be on the
// port in the second. Prints one line for each required or optimal case: its kind, its id, and "pass" or the reason.

const path = require("node:path");

async function main() {
  const [base, port, pidfile] = process.argv.slice(2);
  const root = path.dirname(require.resolve("http-cache-tests/package.json"));
  const load = (file) => import(path.join(root, file));
  Object.assign(process.env, { npm_config_protocol: "http", npm_config_port: port, npm_config_pidfile: pidfile });
  await load("server/server.mjs");
  const { default: suites } = await load("tests/index.mjs");
  const { runTests, getResults } = await load("client/runner.mjs");
  await runTests(suites, require(require.resolve("node-fetch", { paths: [root] })), false, base);

  const results = getResults();
  const tests = suites.flatMap((suite) => suite.tests).filter((test) => !test.browser_only);
  // As in the suite's own tables, a case counts only if those that it depends on have passed.
  const verdict = (test) => {
    const failed = test.depends_on?.find((id) => verdict(tests.find((other) => other.id === id)) !== "pass");
    if (failed) return `depends on ${failed}`;
    return results[test.id] === true ? "pass" : String(results[test.id]);
  };
  const scored = tests.filter((test) => test.kind !== "check");
  const lines = scored.map((test) => `${test.kind ?? "required"} ${test.id} ${verdict(test)}\n`);
  process.stdout.write(lines.join(""), () => process.exit(0));
}

main();
