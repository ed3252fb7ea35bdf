"""Faults that tests inject into their own temporary files."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from primafacie.store.files import write_atomically


def flip_bit(path, offset):
    """Corrupt one bit, and restore the modification time, as a fault of the storage medium would."""
    stat, data = path.stat(), bytearray(path.read_bytes())
    data[offset % len(data)] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@contextmanager
def make_read_only(directory):
    """Simulate a read-only mount in this process. Permission bits would not stop the root user of CI."""
    access = os.access

    def write_unless_inside(path, data, **options):
        if path.is_relative_to(directory):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        write_atomically(path, data, **options)

    def check_access(path, mode, **options):
        is_denied = mode & os.W_OK and Path(path).is_relative_to(directory)
        return not is_denied and access(path, mode, **options)

    with (
        patch("primafacie.store.store.write_atomically", write_unless_inside),
        patch("os.access", check_access),
    ):
        yield
