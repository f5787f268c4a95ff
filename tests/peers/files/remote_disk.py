#!/usr/bin/python3
"""remote_disk.py MOUNT SOURCE: mirrors SOURCE as a file server would.

Times are in whole seconds, and the kernel may cache names and attributes for an hour.
"""

import os
import sys

from fusepy import FUSE, Operations

SOURCE = sys.argv[2]


class Remote(Operations):
    def getattr(self, path, fh=None):
        stat = os.stat(SOURCE + path)
        return {key: int(getattr(stat, key)) for key in ("st_mode", "st_nlink", "st_size", "st_mtime", "st_ctime")}

    def read(self, path, size, offset, fh):
        with open(SOURCE + path, "rb") as file:
            file.seek(offset)
            return file.read(size)


FUSE(Remote(), sys.argv[1], foreground=True, allow_other=True, ro=True, attr_timeout=3600, entry_timeout=3600)
