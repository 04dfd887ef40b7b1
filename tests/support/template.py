"""A migrated, empty database to copy, since making one is a third of the work of a first start."""

import asyncio
import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from skerry_embedded.keys import ensure_keys
from skerry_embedded.layout import Home
from tests.support.postgres import running_postgres
from tests.support.services import migrate_all


def furnish(root):
    """Give a new home that database, and keys of its own.

    Homes that are furnished share the IDs that migrations draw, by which a Skerry tells its hosts
    and rented machines from another's.
    """
    home = Home(root)
    if home.database.exists() or home.keys.exists():
        return
    home.create()
    ensure_keys(home, has_data=False)
    subprocess.run(["cp", "--archive", _template(), home.database], check=True)


@functools.cache
def _template():
    folder = Path(tempfile.mkdtemp(prefix="skerry-template-"))
    atexit.register(shutil.rmtree, folder)
    with running_postgres(folder, keep=True) as postgres:
        asyncio.run(migrate_all(postgres.url()))
    return folder / "postgres"
