"""Decoding of users' text tables."""

import codecs
import re
from pathlib import Path

from primafacie.errors import UserError

UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
ENCODING_HINT = (
    "Save it as CSV UTF-8, or set the top-level config key `encoding` to the file's encoding, such as "
    "cp1252 (Western), cp1251 (Cyrillic), gbk (Chinese) or cp932 (Shift-JIS)."
)
# UTF-16 without a BOM, UTF-32 and ISO-2022 can decode without an error, but leave NUL or escape sequences.
_NUL_IN_FIRST_LINE = re.compile(r"[^\r\n]*\x00")
# Sequences that are usual in UTF-8 text, and improbable when text in a multibyte encoding is read as UTF-8.
_UTF8_EVIDENCE = re.compile(
    r"[\u0800-\U0010ffff](?![@-~\x80-\u07ff])"  # A character of 3 or 4 bytes with no possible trail byte next
    r"|[\u2010-\u2026]"  # Typographic punctuation
    r"|[A-Za-z]{2}[\xc0-\u017f]|[A-Za-z][\xc0-\u017f][A-Za-z]|[\xc0-\u017f][A-Za-z]{2}"  # An accented word
    r"|[\u0386-\u03ce]{4}|[\u0400-\u045f]{4}|[\u05d0-\u05ea]{4}|[\u0620-\u064a]{4}"  # A word in one alphabet
)


def _require_unambiguous(path: Path, data: bytes, utf8_text: str, encoding: str) -> None:
    """Raise a `UserError` if `data`, which is valid UTF-8, may equally be text in a multibyte `encoding`."""
    is_multibyte = len("中".encode(encoding, "ignore")) > 1 and not encoding.startswith("utf")
    if not is_multibyte or data.isascii() or _UTF8_EVIDENCE.search(utf8_text):
        return
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return
    line_number = next(number for number, line in enumerate(data.splitlines(), 1) if not line.isascii())
    raise UserError(
        f"{path} is valid both as UTF-8 and in `encoding: {encoding}`: line {line_number} decodes to "
        "different text in each. Save it as CSV UTF-8 with a BOM, or as .xlsx."
    )


def decode_table(path: Path, encoding: str | None) -> str:
    """Return the text of a file that is UTF-8, UTF-16 with a BOM, or else in `encoding`.

    Raises:
        UserError: The file is valid in none of them, or could be either UTF-8 or in `encoding`.
    """
    data = path.read_bytes()
    codec = "utf-16" if data.startswith(UTF16_BOMS) else "utf-8-sig"
    # A file that declares UTF-8 and is damaged must not be read as a single-byte encoding.
    candidates = [codec, encoding] if encoding and not data.startswith(codecs.BOM_UTF8) else [codec]
    for codec in candidates:
        try:
            text = data.decode(codec)
        except UnicodeDecodeError as error:
            line_number = error.object.count(b"\n", 0, error.start) + 1
            reason = f"line {line_number} has the byte 0x{error.object[error.start]:02x}"
        else:
            if not (_NUL_IN_FIRST_LINE.match(text[:4096]) or "\x1b$" in text):
                if encoding and codec == "utf-8-sig" and not data.startswith(codecs.BOM_UTF8):
                    _require_unambiguous(path, data, text, encoding)
                return text
            reason = "it holds control codes"
    expected = f"text in `encoding: {encoding}`" if codec == encoding else "UTF-8 text, or UTF-16 with a BOM"
    raise UserError(f"{path} is not {expected}: {reason}. {ENCODING_HINT}")


def get_utf8_source(path: Path, encoding: str | None) -> Path | bytes:
    """Return a large table for polars: its path, to be streamed, unless it may need transcoding."""
    with path.open("rb") as handle:
        is_utf16 = handle.read(2) in UTF16_BOMS
    return decode_table(path, encoding).encode() if encoding or is_utf16 else path
