// An app that echoes WebSocket messages and publishes events. Usage: node app.js HOST:PORT

const http = require("node:http");
const { text } = require("node:stream/consumers");
const { WebSocketServer } = require("ws");

const listeners = new Set();

const routes = {
  "/events"(request, response) {
    response.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders();
    listeners.add(response);
    response.on("close", () => listeners.delete(response));
  },
  async "/publish"(request, response) {
    const news = await text(request);
    listeners.forEach((listener) => listener.write(`data: ${news}\n\n`));
    response.writeHead(204).end();
  },
  "/listeners"(request, response) {
    response.end(String(listeners.size));
  },
  "/page"(request, response) {
    response.writeEarlyHints({ link: "</a.css>; rel=preload" });
    response.writeHead(200, { Trailer: "Server-Timing" }).write("page");
    response.addTrailers({ "Server-Timing": "total;dur=1" });
    response.end();
  },
};

const server = http.createServer((request, response) => routes[request.url](request, response));
new WebSocketServer({ server, perMessageDeflate: true }).on("connection", (socket) => {
  socket.on("message", (data, binary) => socket.send(data, { binary }));
});

const [host, port] = process.argv[2].split(":");
server.listen(Number(port), host);
