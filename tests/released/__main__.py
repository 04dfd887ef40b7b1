"""`check` that nothing of the last release is broken, or `record` this version as a release."""

import shutil
import sys
import tomllib

from tests.released import protos, surface
from tests.released.releases import FOLDER, Release, releases
from tests.support.tools import REPOSITORY


def check(last):
    found = protos.broken(last.protos)
    found += surface.broken(last.surface.read_text().splitlines(), surface.surface())
    if found:
        lines = "\n  ".join(found)
        sys.exit(f"This breaks what Skerry {last.version} promised. Add; do not change:\n  {lines}")
    print(f"Nothing of {last.version}'s protos, commands, Python client or keys is broken.")


def record():
    from tests.released import recording  # It imports the services, which `check` can do without.

    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    release = Release(FOLDER / version)
    if release.folder.exists():
        sys.exit(f"{version} is recorded already. Raise `version` in pyproject.toml.")
    if earlier := releases():
        check(earlier[-1])
    release.folder.mkdir()
    try:
        protos.record(release.protos)
        release.surface.write_text("".join(f"{line}\n" for line in surface.surface()))
        recording.record_in_namespaces(release)
    except BaseException:
        shutil.rmtree(release.folder)
        raise
    print(f"Commit {release.folder.relative_to(REPOSITORY)}.")


match sys.argv[1:]:
    case ["check"]:
        check(releases()[-1])
    case ["record"]:
        record()
    case _:
        sys.exit(__doc__)
