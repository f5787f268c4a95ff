"""A gRPC server, and clients that exit with 0 if their calls work. Messages are raw bytes.

Usage: grpc_peer.py serve|call ADDRESS [tls]
       grpc_peer.py reload ADDRESS COMMAND...
"""

import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

PATIENCE = 30
cancelled = queue.Queue()


def echo(message, context):
    context.send_initial_metadata([("x-seen", dict(context.invocation_metadata()).get("x-sent", ""))])
    context.set_trailing_metadata([("x-sum-bin", b"\0\xff")])
    return message


def fail(_message, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: größe")


def count(message, context):
    yield from (b"%d" % number for number in range(int(message)))
    context.abort(grpc.StatusCode.OUT_OF_RANGE, "no more")


def shout(messages, _context):
    return (message.upper() for message in messages)


def hang(_message, context):
    context.add_callback(lambda: cancelled.put(b"cancelled"))
    yield b"waiting"
    threading.Event().wait()


def serve(address, tls=None):
    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
        "Count": grpc.unary_stream_rpc_method_handler(count),
        "Join": grpc.stream_unary_rpc_method_handler(lambda messages, _: b"".join(messages)),
        "Shout": grpc.stream_stream_rpc_method_handler(shout),
        "Hang": grpc.unary_stream_rpc_method_handler(hang),
        "Cancelled": grpc.unary_unary_rpc_method_handler(lambda *_: cancelled.get()),
    }
    server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler("test.Peer", methods)])
    if tls:
        identity = (Path("site.key").read_bytes(), Path("site.crt").read_bytes())
        server.add_secure_port(address, grpc.ssl_server_credentials([identity]))
    else:
        server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def connect(address, tls=None):
    options = [("grpc.enable_http_proxy", 0)]
    if not tls:
        return grpc.insecure_channel(address, options)
    trust = grpc.ssl_channel_credentials(Path("site.crt").read_bytes())
    return grpc.secure_channel(address, trust, [*options, ("grpc.ssl_target_name_override", "localhost")])


def failure(action):
    try:
        action()
    except grpc.RpcError as error:
        return error
    raise AssertionError("the call did not fail")


def conversation(channel):
    """Opens a two-way stream, and returns a function that makes one round trip on it, or with None, ends it."""
    outgoing = queue.Queue()
    incoming = channel.stream_stream("/test.Peer/Shout")(iter(outgoing.get, None), timeout=4 * PATIENCE)

    def say(word):
        outgoing.put(word)
        assert next(incoming, None) == (word and word.upper())

    return say


def call(address, tls=None):
    channel = connect(address, tls)

    def unary(name):
        return channel.unary_unary(f"/test.Peer/{name}")

    for message in (b"", b"hello", os.urandom(3_000_000)):
        answer, details = unary("Echo").with_call(message, PATIENCE, metadata=[("x-sent", "yes")])
        assert answer == message
        assert dict(details.initial_metadata())["x-seen"] == "yes"
        assert dict(details.trailing_metadata())["x-sum-bin"] == b"\0\xff"
    calls = [unary("Echo").future(b"%d" % number, PATIENCE) for number in range(300)]
    assert [int(each.result()) for each in calls] == list(range(300))

    error = failure(lambda: unary("Fail")(b"", PATIENCE))
    assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing: größe")
    assert failure(lambda: unary("Unknown")(b"", PATIENCE)).code() == grpc.StatusCode.UNIMPLEMENTED

    numbers = channel.unary_stream("/test.Peer/Count")(b"1000", PATIENCE)
    assert [int(next(numbers)) for _ in range(1000)] == list(range(1000))
    assert failure(lambda: next(numbers)).code() == grpc.StatusCode.OUT_OF_RANGE
    assert channel.stream_unary("/test.Peer/Join")(iter([b"ab"] * 1000), PATIENCE) == b"ab" * 1000

    say = conversation(channel)
    for word in (b"one", b"two", b"three", None):
        say(word)

    hanging = channel.unary_stream("/test.Peer/Hang")(b"")
    assert next(hanging) == b"waiting"
    hanging.cancel()
    assert unary("Cancelled")(b"", PATIENCE) == b"cancelled"


def reload(address, *command):
    channel = connect(address)
    say = conversation(channel)
    say(b"before")
    for _ in range(5):
        with subprocess.Popen(command) as reloading:
            while reloading.poll() is None:
                assert channel.unary_unary("/test.Peer/Echo")(b"meanwhile", PATIENCE) == b"meanwhile"
        assert reloading.returncode == 0
        say(b"after")
    say(None)


{"serve": serve, "call": call, "reload": reload}[sys.argv[1]](*sys.argv[2:])
