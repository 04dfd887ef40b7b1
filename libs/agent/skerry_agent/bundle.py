"""Packs the agent into the zipapp that a host runs."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

# Any Python can parse this, so an old one gets a message and not a syntax error.
_MAIN = b"""\
import sys
import zipimport

if sys.version_info < (3, 9):
    sys.exit("Skerry's agent needs Python 3.9 or newer, and this is %d.%d." % sys.version_info[:2])


def get_filename(importer, name):
    path = "%s/%s%s" % (importer.archive, importer.prefix, name.rpartition(".")[2])
    return path + ("/__init__.py" if importer.is_package(name) else ".py")


# Its own compiles the module only to learn its path, which doubles the cost of every import.
zipimport.zipimporter.get_filename = get_filename

from skerry_agent.main import main

sys.exit(main(sys.argv))
"""


def build() -> bytes:
    """Return the zipapp. The same sources always give the same bytes."""
    package = Path(__file__).parent
    members = {"__main__.py": _MAIN}
    for source in package.rglob("*.py"):
        members[source.relative_to(package.parent).as_posix()] = source.read_bytes()

    buffer = io.BytesIO()
    # Not compressed: zlib builds differ in their output.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_STORED) as archive:
        for name in sorted(members):
            entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            entry.create_system = 3
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, members[name])
    return buffer.getvalue()
