#!/usr/bin/python3
"""gated_store.py MOUNT NOTES: a writable disk whose files are kept in NOTES/backing.

Each call hangs for as long as NOTES/stalled exists.
"""

import os
import pathlib
import sys
import time

from fusepy import FUSE, Operations

NOTES = pathlib.Path(sys.argv[2])
BACKING = str(NOTES / "backing")


class Gated(Operations):
    def __call__(self, call, path, *arguments):
        while (NOTES / "stalled").exists():
            time.sleep(0.01)
        return super().__call__(call, BACKING + (path or ""), *arguments)

    def getattr(self, path, fh=None):
        found = os.fstat(fh) if fh else os.lstat(path)
        return {key: getattr(found, key) for key in ("st_mode", "st_nlink", "st_size", "st_mtime", "st_ctime")}

    def readdir(self, path, fh):
        return os.listdir(path)

    def open(self, path, flags):
        return os.open(path, flags)

    def create(self, path, mode):
        return os.open(path, os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        os.close(fh)

    def rename(self, path, new):
        os.rename(path, BACKING + new)

    def unlink(self, path):
        os.unlink(path)


FUSE(Gated(), sys.argv[1], foreground=True, allow_other=True)
