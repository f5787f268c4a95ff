"""Posts a body with trailers over HTTP/3, and prints the response as JSON. Usage: aioquic_client.py PORT CA_FILE"""

import asyncio
import json
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration

HEAD = [
    (b":method", b"POST"),
    (b":scheme", b"https"),
    (b":authority", b"localhost"),
    (b":path", b"/app"),
    (b"accept-encoding", b"gzip, deflate, br"),
    (b"content-type", b"application/json"),
    (b"x-frame-options", b"sameorigin"),
    (b"cookie", b"a=1"),
    (b"cookie", b"b=2"),
]


class Client(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http = H3Connection(self._quic)
        self.seen = {"sections": [], "body": ""}
        self.ended = asyncio.Event()

    def quic_event_received(self, event):
        for part in self.http.handle_event(event):
            if isinstance(part, HeadersReceived):
                self.seen["sections"].append({name.decode(): value.decode() for name, value in part.headers})
            else:
                self.seen["body"] += part.data.decode()
            if len(self.seen["sections"]) == 2 or part.stream_ended:
                self.ended.set()

    async def post(self):
        stream = self._quic.get_next_available_stream_id()
        self.http.send_headers(stream, HEAD)
        self.http.send_data(stream, b"ping" * 50_000, end_stream=False)
        self.http.send_headers(stream, [(b"x-sum", b"up")], end_stream=True)
        self.transmit()
        await self.ended.wait()
        return self.seen


async def main(port, ca_file):
    configuration = QuicConfiguration(alpn_protocols=H3_ALPN, server_name="localhost", cafile=ca_file)
    async with connect("127.0.0.1", int(port), configuration=configuration, create_protocol=Client) as client:
        print(json.dumps(await client.post()))


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 60))
