// Exits with 0 if a whole WebSocket session with app.js works. Usage: node websocket_client.js HOST:PORT

const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const { WebSocket } = require("ws");

async function session() {
  const socket = new WebSocket(`ws://${process.argv[2]}/chat`, "echo");
  await once(socket, "open");
  assert.equal(socket.protocol, "echo");
  assert.match(socket.extensions, /permessage-deflate/);

  for (const length of [0, 1, 125, 126, 65536, 5_000_000]) {
    const sent = randomBytes(length);
    socket.send(sent);
    const [received] = await once(socket, "message");
    assert.ok(sent.equals(received), `a message of ${length} bytes changed`);
  }
  socket.ping();
  await once(socket, "pong");
  socket.close(4000);
  const [code] = await once(socket, "close");
  assert.equal(code, 4000);
}

process.exitCode = 1;
session().then(() => (process.exitCode = 0));
