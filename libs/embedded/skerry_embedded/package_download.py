"""A program that installs from conda-forge: `TITLE NAME VERSION PREFIX`. It prints any failure."""

import asyncio
import ctypes
import os
import shutil
import sys
from pathlib import Path

import rattler
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


class Bar(InstallerReporter):
    """Shows the bytes downloaded, out of those of all packages."""

    def __init__(self, progress: Progress, title: str) -> None:
        self._progress = progress
        self._task = progress.add_task(title, total=None)
        self._downloaded: dict[int, int] = {}

    def expect(self, size: int) -> None:
        self._progress.update(self._task, total=size)

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._downloaded[download_idx] = progress
        self._progress.update(self._task, completed=sum(self._downloaded.copy().values()))


async def install(name: str, version: str, prefix: Path, bar: Bar) -> None:
    downloads = prefix / ".downloads"
    client = rattler.Client.default_client()
    packages = await rattler.solve(
        [os.environ.get("SKERRY_CONDA_CHANNEL") or "conda-forge"],
        [f"{name} =={version}"],
        gateway=rattler.Gateway(cache_dir=downloads / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    bar.expect(sum(package.size or 0 for package in packages))
    await rattler.install(
        packages,
        prefix,
        cache_dir=downloads / "packages",
        client=client,
        show_progress=False,
        reporter=bar,
    )
    shutil.rmtree(downloads)
    # The files must reach the disk before the mark that says they are complete.
    ctypes.CDLL(None).syncfs(os.open(prefix, os.O_RDONLY))


def main(product: str, name: str, version: str, prefix: Path) -> int:
    title = f"Installing {product} {version} (first start only)"
    console = Console(stderr=True)
    if not console.is_terminal:
        print(title, file=sys.stderr)
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    try:
        with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
            bar = Bar(progress, title)  # type: ignore[abstract]  # The other methods do nothing.
            asyncio.run(install(name, version, prefix, bar))
    except KeyboardInterrupt:
        return 1
    except Exception as error:  # rattler's exceptions share no base class.
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads can crash an interpreter that shuts down in the usual way.
    os._exit(main(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4])))
