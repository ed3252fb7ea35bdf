"""Atomic writes, path components and file identities."""

import hashlib
import os
import uuid
from pathlib import Path
from urllib.parse import quote

from primafacie.errors import UserError

MAX_PATH_PART_BYTES = 251  # A file name has 255 bytes, and the longest suffix has 4.


def write_atomically(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Write through a temporary file and a rename. With `replace=False`, an existing file is kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as handle:
            handle.write(data)
            handle.flush()
            os.fsync(handle.fileno())
        if replace:
            temporary_path.replace(path)
        else:
            os.link(temporary_path, path)
    except FileExistsError:
        pass
    finally:
        temporary_path.unlink(missing_ok=True)


def encode_path_component(name: str) -> str:
    """Return a user's label as one path component that cannot leave its directory. `unquote` reverses it.

    Raises:
        UserError: The label is too long for a file name.
    """
    encoded = quote(name, safe="")
    if len(encoded) + 2 * name.startswith(".") > MAX_PATH_PART_BYTES:
        # Quoting triples the size of letters outside ASCII.
        encoded = "".join(char if char.isalnum() else quote(char, safe="") for char in name)
    encoded = "%2E" + encoded[1:] if encoded.startswith(".") else encoded
    if len(encoded.encode()) > MAX_PATH_PART_BYTES:
        raise UserError(
            f"'{name[:30]}…' is above the limit of {MAX_PATH_PART_BYTES} bytes for a file name. Shorten it."
        )
    return encoded


def get_file_identity(path: Path) -> str:
    """Return a string that changes on any write, even one that restores the size and modification time."""
    stat = path.stat()
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{path.name}"


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file, which is read in chunks."""
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()
