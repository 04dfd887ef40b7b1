"""One source, as time passes and it misbehaves."""

import io
import zipfile

import pytest

from skerry_offers import keeper as keeping
from skerry_offers.keeper import Keeper
from skerry_offers.sharing import Shared
from tests.offers.web import Web
from tests.support.catalogs import catalog_csv, row, small_catalog, small_rows

GOOD = small_catalog()
NEWER = catalog_csv([row("new", "us-east-1", 1), *small_rows()])
AT_A_LINE = NEWER.index(b"h100.1")


class Kept:
    def __init__(self, catalog, folder):
        self.now = 1e9
        self.keeper = Keeper(catalog, folder / "cache", Shared(None), lambda: self.now)

    async def after(self, seconds=1000):
        """How many rows it then serves, and its error."""
        self.now += seconds
        await self.keeper.step()
        return self.keeper.snapshot and self.keeper.snapshot.row_count, self.keeper.error


@pytest.fixture
def web():
    with Web() as web:
        web.files["/lab.csv"] = GOOD
        yield web


@pytest.fixture
async def kept(web, tmp_path):
    kept = Kept(f"{web.url.replace('//', '//me:hunter2@')}/lab.csv?key=hunter2", tmp_path)
    assert await kept.after() == (11, "")
    return kept


async def test_a_url_is_read_again_only_when_it_is_due(web, kept):
    web.files["/lab.csv"] = NEWER

    assert (await kept.after(60), len(web.requests)) == ((11, ""), 1)
    assert await kept.after() == (12, "")
    assert (await kept.after(), kept.keeper.snapshot.fetch_time) == ((12, ""), kept.now)


@pytest.mark.parametrize(
    "cut", [(AT_A_LINE, True), (AT_A_LINE, False), (AT_A_LINE + 9, False), (0, False)]
)
async def test_a_truncated_download_never_replaces_a_good_catalog(web, kept, cut):
    web.files["/lab.csv"], web.cuts = NEWER, [cut]
    read_at = kept.now

    count, error = await kept.after()

    assert (count, kept.keeper.snapshot.fetch_time) == (11, read_at)
    assert "cut short" in error or "empty" in error
    assert await kept.after(10) == (12, "")


async def test_a_catalog_that_loses_most_of_its_rows_is_doubted_for_an_hour(web, kept):
    web.files["/lab.csv"] = catalog_csv(small_rows()[:3])

    assert [(await kept.after(2000))[0] for _ in range(3)] == [11, 11, 3]


async def test_a_download_cut_inside_its_last_cell_is_doubted(web, kept):
    web.files["/lab.csv"] = NEWER.rstrip()

    count, error = await kept.after()

    assert count == 11 and "last line has no end" in error


async def test_with_its_source_down_the_last_catalog_serves_even_after_a_restart(
    web, kept, tmp_path
):
    del web.files["/lab.csv"]
    restarted = Kept(f"{web.url.replace('//', '//me:hunter2@')}/lab.csv?key=hunter2", tmp_path)
    await restarted.keeper.restore()

    count, error = await restarted.after(5000)

    assert (count, restarted.keeper.snapshot.fetch_time) == (11, kept.now)
    assert "503" in error and "hunter2" not in error


async def test_a_source_that_hangs_is_given_up_on(web, kept, monkeypatch):
    monkeypatch.setattr(keeping, "FETCH_SECONDS", 0.05)
    web.open.clear()

    count, error = await kept.after()

    assert count == 11 and "took more than" in error


async def test_a_file_is_read_when_it_changes_and_a_damaged_cache_is_ignored(tmp_path):
    path = tmp_path / "lab.csv"
    kept = Kept(str(path), tmp_path)
    assert "No such file" in (await kept.after(0))[1]

    path.write_bytes(GOOD)
    assert await kept.after(0) == (11, "")
    path.write_bytes(GOOD[:-20])
    assert (await kept.after(0))[0] == 11

    (stored,) = (tmp_path / "cache").iterdir()
    stored.write_bytes(stored.read_bytes()[:-50])
    restarted = Kept(str(path), tmp_path).keeper
    await restarted.restore()
    assert restarted.snapshot is None


async def test_a_provider_is_downloaded_once_for_each_version(web, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHUNT_CATALOG_URL", web.url)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("aws.csv", GOOD)
    web.files |= {
        "/aws/version": b"20260101-1\n",
        "/aws/20260101-1/catalog.zip": archive.getvalue(),
    }
    kept = Kept("aws", tmp_path)

    assert [await kept.after(), await kept.after()] == [(11, "")] * 2
    assert web.requests == ["/aws/version", "/aws/20260101-1/catalog.zip", "/aws/version"]


async def test_a_live_provider_without_its_key_says_which_to_set(tmp_path, monkeypatch):
    monkeypatch.delenv("DIGITAL_OCEAN_API_KEY", raising=False)

    count, error = await Kept("digitalocean", tmp_path).after()

    assert count is None and "DIGITAL_OCEAN_API_KEY" in error
