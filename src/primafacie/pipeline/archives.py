"""Reading ZIP archives from other people, with bounded memory, time and disk use."""

import hashlib
import zipfile
from pathlib import Path

from primafacie.errors import UserError

MAX_COMPRESSION_RATIO = 20
MAX_METADATA_BYTES = 32_000_000
MAX_MEMBER_COUNT = 10_000


def require_bounded_size(archive: zipfile.ZipFile, path: Path) -> None:
    """Raise a `UserError` if the archive at `path` expands beyond the limits. No member is read.

    `zipfile` reads no more than a member's declared size, so the declared sizes can be trusted.
    """
    members = archive.infolist()
    if len(members) > MAX_MEMBER_COUNT:
        raise UserError(f"{path} has {len(members):,} files, above the limit of {MAX_MEMBER_COUNT:,}.")
    expanded_bytes, archive_bytes = sum(member.file_size for member in members), path.stat().st_size
    if expanded_bytes > max(MAX_METADATA_BYTES, MAX_COMPRESSION_RATIO * archive_bytes):
        raise UserError(
            f"{path} would expand from {archive_bytes / 1e6:,.1f} MB to {expanded_bytes / 1e6:,.0f} MB, "
            f"above the limit of {MAX_COMPRESSION_RATIO} times its size. Get the original from its author."
        )
    for member in members:
        # The other methods decompress a whole block before its size is checked.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise UserError(
                f"{path}: {member.filename} is encrypted, or compressed by a method other than Deflate. "
                "Get the original from its author."
            )


def read_metadata(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return a small member's content."""
    if (size := archive.getinfo(name).file_size) > MAX_METADATA_BYTES:
        raise UserError(
            f"{archive.filename}: {name} has {size:,} bytes, above the limit of {MAX_METADATA_BYTES:,}."
        )
    with archive.open(name) as member:
        return member.read(size + 1)


def compute_member_sha256(archive: zipfile.ZipFile, name: str) -> str:
    """Return the hexadecimal SHA-256 of a member, which is read in chunks."""
    with archive.open(name) as member:
        return hashlib.file_digest(member, "sha256").hexdigest()  # type: ignore[call-overload]
