// An HTTP/2 app, and a client that exits with 0 if its requests work. Usage: node node_peer.js serve|call URL

const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const http2 = require("node:http2");
const { buffer } = require("node:stream/consumers");

function serve(url) {
  // Small limits, so that the proxy must keep to them and open more connections.
  const options = { settings: { maxConcurrentStreams: 20, initialWindowSize: 20_000, headerTableSize: 256 } };
  const server =
    url.protocol === "https:"
      ? http2.createSecureServer({ ...options, key: readFileSync("site.key"), cert: readFileSync("site.crt") })
      : http2.createServer(options);
  server.on("stream", (stream, headers) => {
    stream.on("error", () => {});
    switch (headers[":path"]) {
      case "/refuse":
        // Node resets the stream with NO_ERROR, since the request has not ended.
        stream.respond({ ":status": 401 });
        return stream.end("no");
      case "/goaway":
        stream.session.close();
        break;
      case "/hints":
        stream.additionalHeaders({ ":status": 103, link: "</a.css>; rel=preload" });
    }
    stream.respond({ "x-cookie-length": (headers.cookie ?? "").length }, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "x-done": "yes" }));
    stream.pipe(stream);
  });
  server.listen(url.port, url.hostname);
}

async function call(url) {
  const session = http2.connect(url, { ca: readFileSync("site.crt"), servername: "localhost" });
  await once(session, "remoteSettings");

  async function post(path, body, headers = {}) {
    const stream = session.request({ ":method": "POST", ":path": path, ...headers });
    const answer = {};
    for (const event of ["headers", "response", "trailers"]) stream.on(event, (fields) => (answer[event] = fields));
    const chunks = [];
    stream.on("data", (chunk) => chunks.push(chunk));
    stream.end(body);
    await once(stream, "end");
    return { ...answer, body: Buffer.concat(chunks) };
  }

  async function echo(path, size, headers) {
    const body = randomBytes(size);
    const answer = await post(path, body, headers);
    assert.equal(answer.response[":status"], 200);
    assert.ok(answer.body.equals(body));
    assert.equal(answer.trailers["x-done"], "yes");
    return answer;
  }

  await echo("/", 3_000_000);
  await Promise.all(Array.from({ length: 200 }, (_, index) => echo(index % 50 === 25 ? "/goaway" : "/", 50 * index)));
  assert.equal((await echo("/hints", 1)).headers[":status"], 103);
  assert.equal((await echo("/", 1, { cookie: `a=${"~".repeat(20_000)}` })).response["x-cookie-length"], "20002");

  const refused = await post("/refuse", randomBytes(1_000_000));
  assert.deepEqual([refused.response[":status"], refused.body.toString()], [401, "no"]);

  const duplex = session.request({ ":method": "POST", ":path": "/" });
  duplex.write("one");
  assert.equal((await once(duplex, "data")).toString(), "one");
  duplex.end("two");
  assert.equal((await buffer(duplex)).toString(), "two");
  session.destroy();
  console.log("done");
}

({ serve, call })[process.argv[2]](new URL(process.argv[3]));
