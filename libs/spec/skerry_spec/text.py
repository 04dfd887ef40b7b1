"""A configuration file's text, from its path or its bytes."""

import codecs
from pathlib import Path
from typing import Final

from skerry_spec.problems import Report

MAX_FILE_BYTES: Final = 1 << 20
TOO_LARGE: Final = "the file is over the limit of 1 MiB; move long scripts and data out of it"


def load(path: Path) -> str:
    """Read and decode a file. A pipe works too, and is read no further than the limit."""
    report = Report(str(path))
    try:
        if path.is_dir():
            report.abort("", "this is a folder; name a configuration file inside it")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        report.abort("", "no such file; check the path")
    except OSError as error:
        report.abort("", f"cannot be read ({error.strerror}); check the path and its permissions")
    return decode(data, str(path))


def decode(data: bytes, source: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    if len(data) > MAX_FILE_BYTES:
        Report(source).abort("", TOO_LARGE)
    encoding = _encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        Report(source).abort("", f"this is not {encoding} text; save the file as UTF-8", line)


def _encoding(data: bytes) -> str:
    # Without a mark, YAML tells encodings apart by the zero bytes of an ASCII first character.
    if data.startswith((codecs.BOM_UTF32_BE, b"\0\0\0")):
        return "UTF-32BE"
    if data.startswith(codecs.BOM_UTF32_LE) or data[1:4] == b"\0\0\0":
        return "UTF-32LE"
    if data.startswith((codecs.BOM_UTF16_BE, b"\0")):
        return "UTF-16BE"
    if data.startswith(codecs.BOM_UTF16_LE) or data[1:2] == b"\0":
        return "UTF-16LE"
    return "UTF-8"
