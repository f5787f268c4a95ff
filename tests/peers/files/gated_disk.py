#!/usr/bin/python3
"""gated_disk.py MOUNT NOTES: a disk on which each *.dat is a file of x, as long as the number that starts its name.

Its root lists more of them than can be looked at while a test lasts.

Each call adds a line to NOTES/calls, and then hangs for as long as NOTES/stalled exists.
"""

import errno
import pathlib
import stat
import sys
import time

from fusepy import FUSE, FuseOSError, Operations

NOTES = pathlib.Path(sys.argv[2])


def pass_gate(call, path):
    with (NOTES / "calls").open("a") as calls:
        calls.write(f"{call} {path}\n")
    while (NOTES / "stalled").exists():
        time.sleep(0.01)


def length(path):
    return int(path[1:].split(".")[0])


class Gated(Operations):
    def getattr(self, path, fh=None):
        if path == "/":
            return {"st_mode": stat.S_IFDIR | 0o755, "st_nlink": 2}
        pass_gate("getattr", path)
        if not path.endswith(".dat"):
            raise FuseOSError(errno.ENOENT)
        if path.endswith(".listed.dat"):
            time.sleep(0.1)
        return {"st_mode": stat.S_IFREG | 0o644, "st_nlink": 1, "st_size": length(path), "st_mtime": 1e9}

    def readdir(self, path, fh):
        return [f"{n}.listed.dat" for n in range(5000)]

    def open(self, path, flags):
        pass_gate("open", path)
        return 0

    def read(self, path, size, offset, fh):
        pass_gate("read", path)
        return b"x" * max(0, min(size, length(path) - offset))

    def flush(self, path, fh):
        pass_gate("flush", path)


FUSE(Gated(), sys.argv[1], foreground=True, allow_other=True, ro=True)
