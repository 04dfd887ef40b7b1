import gzip
import io
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry_offers.catalog import Catalog, CatalogError
from skerry_offers.reading import read_catalog
from skerry_offers.table import Table
from tests.offers.tables import LAB
from tests.support.catalogs import COLUMNS, catalog_csv, row, small_catalog, small_rows

PLAIN = small_catalog()
SEMICOLONS = catalog_csv(small_rows(), delimiter=";")


def offers_in(data):
    table = Table([(LAB, Catalog.unpack(read_catalog(data).pack()))])
    return [table.offer(at) for at in range(len(table.rates))]


def zipped(*names):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name in names:
            file.writestr(name, PLAIN)
    return archive.getvalue()


def test_a_row_becomes_an_offer():
    rows = [row("big", "us-central1-a", "1.23456789012", 8, 7.5, "NVIDIA h100:80:2", True)]
    rows[0] |= {"disk_size": 200, "cpu_arch": "arm", "provider_data": '{"a": 1}'}

    (offer,) = offers_in(catalog_csv([*rows, row("flagged", "x", 1, flags="gcp-new")]))

    assert (offer.region, offer.zone, offer.price_usd) == (
        "us-central1",
        "us-central1-a",
        "1.23456789",
    )
    assert (offer.cpus, offer.memory_gb, offer.disk_gb, offer.spot) == (8, 7.5, 200, True)
    assert (offer.gpu_name, offer.gpu_count, offer.gpu_compute_capability) == ("H100", 2, "9.0")
    assert offer.provider_data == '{"a": 1}'


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + PLAIN,
        PLAIN.replace(b"\n", b"\r\n"),
        PLAIN.replace(b"\n", b"\r"),
        PLAIN.rstrip(),
        PLAIN.decode().encode("utf-16"),
        PLAIN.replace(b"True", b"TRUE").replace(b"False", b"FALSE"),
        PLAIN.replace(b"\n", b"\n\n,,,,\n"),
        PLAIN.replace(b",", b", "),
        PLAIN.replace(b"instance_name", b"Instance Name"),
        PLAIN.replace(b",1920,", b',"1,920",').replace(b",31.92,", b",$31.92,"),
        b"Pr\xe9cis of prices\n\n" + PLAIN,
        b"sep=;\n" + SEMICOLONS,
        re.sub(rb"(;\d+)\.(\d+;)", rb"\1,\2", SEMICOLONS),
        catalog_csv(small_rows(), delimiter="\t"),
        catalog_csv(small_rows(), ["note", *reversed(COLUMNS), ""]),
        catalog_csv(small_rows(), COLUMNS[:9]),
        gzip.compress(PLAIN),
        zipped("lab.csv"),
    ],
)
def test_a_catalog_saved_another_way_reads_the_same(data):
    assert (offers_in(data), read_catalog(data).bad_row_count) == (offers_in(PLAIN), 0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Sign in</html>", "header lacks `instance_name`"),
        (PLAIN.replace(b"spot", b"spto"), "header lacks `spot`"),
        (PLAIN.replace(b"flags", b"Price"), "`price` twice"),
        (PLAIN.partition(b"\n")[0] + b"\n", "no offer"),
        (PLAIN.replace(b"False", b"FALSCH"), "Line 2: `spot` is"),
        (PLAIN[:-20], "middle of line 12"),
        (PLAIN[:-2], "middle of line 12"),
        (PLAIN.replace(b"t4.1", b'"t4.1', 1), "Line 6 is not CSV"),
        (PLAIN + b"\0" * 100, "not text"),
        (gzip.compress(PLAIN)[:-9], "cut short"),
        (zipped("lab.csv")[:-30], "cut short"),
        (zipped("xl/workbook.xml"), "save it as CSV"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(data, cause):
    with pytest.raises(CatalogError, match=cause):
        read_catalog(data)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        *(({"price": text}, "`price`") for text in ("", "free", "-1", "nan", "inf", "1e99", "1,5")),
        ({"cpu": 0}, "`cpu`"),
        ({"memory": "16GB"}, "`memory`"),
        ({"gpu_count": 0.5, "gpu_name": "T4"}, "whole number"),
        ({"gpu_count": 1}, "`gpu_name` is empty"),
        ({"gpu_count": "", "gpu_name": "T4"}, "`gpu_count` is empty"),
        ({"location": "\x1b[2J"}, "`location`"),
        ({"provider_data": "[1]"}, "JSON object"),
    ],
)
def test_a_bad_row_is_left_out_and_reported_by_line(cells, cause):
    catalog = read_catalog(catalog_csv([row("a", "b", 1), row("a", "b", 2) | cells, *small_rows()]))

    (report,) = catalog.bad_rows
    assert (len(catalog.rows), catalog.bad_row_count) == (12, 1)
    assert report.startswith("Line 3: ") and cause in report and report.isprintable()


def test_a_number_that_could_be_read_two_ways_is_not_guessed():
    rows = [row("a", "b", 2), row("a", "b", 3), row("a", "b", "1,920")]

    assert "`price`" in read_catalog(catalog_csv(rows, delimiter=";")).bad_rows[0]


def test_all_bad_rows_are_counted_and_the_first_are_kept():
    catalog = read_catalog(catalog_csv([row("a", "b", "?"), row("a", "b", 1)] * 50))

    assert (catalog.bad_row_count, len(catalog.bad_rows)) == (50, 20)


@given(
    st.integers(0, len(PLAIN)),
    st.integers(0, 9),
    st.binary(max_size=6) | st.text(max_size=4).map(str.encode),
)
def test_no_damage_crashes_the_reader(at, length, noise):
    try:
        assert offers_in(PLAIN[:at] + noise + PLAIN[at + length :])
    except CatalogError as error:
        assert str(error)
