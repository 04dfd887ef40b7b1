"""Whatever jobs serve, Prometheus can read the page, and no job spoils another's part."""

import shutil
import subprocess
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from skerry.common.v1.internal_pb2 import Reading
from skerry_metering import exposition

GOOD = b"""# HELP loss The "loss", so far.
# TYPE loss gauge
loss{split="a\\"b",run="mine"} 0.25 1700000000
# TYPE wait histogram
wait_bucket{le="1"} 1
wait_bucket{le="+Inf"} 2
wait_sum 3.5
wait_count 2
steps_total 1e3
"""
BAD = {
    b"<html>": "Line 1 of its metrics is not in",
    b"a 1\na 2": "Line 2 of its metrics repeats a series",
    b'a{b=""} 1\na 2': "repeats a series",
    b'a{b="1",b="2"} 1': "repeats a label",
    b'a{__name__="loss"} 1': "begins with __",
    b'a{b="\\x"} 1': "is not in",
    b"a 1e999": "out of range",
    b"a 0x10": "is not in",
    b"a \xff": "UTF-8",
    b"# TYPE a histogram\na_bucket 1": "proper part of a histogram",
    b'# TYPE a summary\na{quantile="most"} 1': "proper part of a summary",
    b"a 1\n# TYPE a gauge": "in use",
    b"\n" * 50_000: "40,000 lines",
    b"a 1\n" * 300_000: "over 1 MiB",
    b"".join(b'a{n="%d"} 1\n' % n for n in range(10_001)): "10,000 series",
    b"a{" + b'b="c" ' * 100_000: "is not in",
}


def reading(name, text):
    gpus = [{"id": "g", "utilization_percent": 0}]
    return exposition.with_verdict(
        Reading(
            project="main",
            run_name=name,
            sample={"cpus": 1.5, "memory_bytes": 2**40, "gpus": gpus},
            is_scraped=True,
            packed_scrape=zlib.compress(text),
        )
    )


def series_of(page, run):
    return {
        (one.name, *sorted(set(one.labels.items()) - {("run", run)})): one.value
        for family in text_string_to_metric_families(page.decode())
        for one in family.samples
        if one.labels["run"] == run
    }


def promtool_complaint(page):
    """Prometheus's own parser. Code 3 is for advice on names."""
    if not shutil.which("promtool"):
        pytest.skip("there is no promtool: install Prometheus")
    done = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    return b"" if done.returncode in (0, 3) else done.stderr


ALONE = series_of(exposition.page([reading("good", GOOD)]), "good")
JOB = (("node", "0"), ("project", "main"), ("replica", "0"))


def test_a_jobs_metrics_are_labelled_and_served_with_its_hardware():
    assert ALONE["loss", ("exported_run", "mine"), *JOB, ("split", 'a"b')] == 0.25
    assert ALONE["wait_bucket", ("le", "+Inf"), *JOB] == 2
    assert ALONE["skerry_job_memory_bytes", *JOB] == 2**40
    assert ALONE["skerry_gpu_utilization_percent", ("gpu", "0"), *JOB] == 0
    assert ALONE["skerry_job_scrape_up", *JOB] == 1


@pytest.mark.parametrize(("text", "words"), BAD.items(), ids=range(len(BAD)))
def test_bad_metrics_cost_only_their_own_job(text, words):
    page = exposition.page([bad := reading("bad", text), reading("good", GOOD)])

    assert words in bad.scrape_error and series_of(page, "good") == ALONE
    assert series_of(page, "bad")["skerry_job_scrape_up", *JOB] == 0
    assert promtool_complaint(page) == b""


def test_a_diverged_loss_is_served_as_python_prints_it():
    page = exposition.page([reading("odd", b"a nan\nb inf\nc -Infinity\n")])

    values = [line.split()[-1] for line in page.split(b"\n") if line[:2] in (b"a{", b"b{", b"c{")]
    assert (values, promtool_complaint(page)) == ([b"NaN", b"+Inf", b"-Inf"], b"")


def test_when_there_is_too_much_to_read_the_largest_scrapes_are_left_out():
    readings = [Reading(packed_scrape=zlib.compress(GOOD + b"\n" * n)) for n in (9, 0, 5)]

    exposition.judge_all(readings, iter([0, 0, 1, 2]).__next__)

    assert [(bool(one.packed_scrape), "the most" in one.scrape_error) for one in readings] == [
        (False, True),
        (True, False),
        (True, False),
    ]


def test_jobs_that_disagree_on_a_name_both_keep_their_values():
    rival = (
        b"# TYPE loss counter\nloss 1\n# TYPE wait_count gauge\nwait_count -1\nskerry_job_cpus 9"
    )

    page = exposition.page([reading("rival", rival), reading("good", GOOD)])

    assert series_of(page, "good") == ALONE and promtool_complaint(page) == b""
    assert series_of(page, "rival")["wait_count", *JOB] == -1
    assert series_of(page, "rival")["skerry_job_cpus", *JOB] == 1.5
    assert promtool_complaint(page + b"{\n")


PIECES = [*GOOD.split(b"\n"), b"\n", b"\n", b"# TYPE wait summary", b'wait{quantile="1"} 1', b"\\"]
PIECES += [b"# HELP steps_total \\", b"loss NaN", b'"', b"{", b"}", b",", b" ", b"\r", b"\xc3\xa5"]


@given(st.lists(st.sampled_from(PIECES).map(lambda piece: piece + b"\n" * (len(piece) > 2))))
def test_any_mixture_leaves_the_page_readable(pieces):
    page = exposition.page([reading("odd", b"".join(pieces)), reading("good", GOOD)])

    assert series_of(page, "good") == ALONE
