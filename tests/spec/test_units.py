from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skerry_spec.units import format_duration, format_size, parse_duration, parse_size_gb


@pytest.mark.parametrize(
    ("text", "gb"),
    [
        *((text, 16) for text in ("16", "16GB", "16G", "16Gi", "16GiB", "16gb", " 16 GB ", "016")),
        ("1.5 gb", 1.5),
        (".5GB", 0.5),
        ("512MB", 0.5),
        ("512m", 0.5),
        ("1048576KB", 1),
        ("2TB", 2048),
    ],
)
def test_a_size_is_read_in_gb(text, gb):
    assert parse_size_gb(text) == gb


@pytest.mark.parametrize("text", ["", "GB", "16XB", "16B", "nan", "inf", "1_0", "1 6", "9" * 400])
def test_what_is_no_size_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match=r"is not a size.*512MB"):
        parse_size_gb(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("0", 0),
        ("0.25", 0.25),
        ("500ms", 0.5),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        ("2H", 7200),
        ("30 min", 1800),
        ("2 hours", 7200),
        ("1w1d", 8 * 86400),
    ],
)
def test_a_duration_is_read(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "h", "1h30", "1:30", "30m1h", "1h1h", "1y", "1 2", "off"])
def test_what_is_no_duration_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match=r"is not a duration.*1h30m"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_size_gb, "1,5GB", "with a point"),
        (parse_size_gb, "-1GB", "negative"),
        (parse_duration, "-5m", "negative"),
        (parse_duration, "999999999999999w", "too long"),
    ],
)
def test_the_cause_is_named(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("gb", "text"),
    [
        (0, "0MB"),
        (0.125, "128MB"),
        (0.1, "102.4MB"),
        (0.99999, "1GB"),
        (1.5, "1.5GB"),
        (15.6251, "15.63GB"),
        (100, "100GB"),
        (1536, "1.5TB"),
    ],
)
def test_a_size_is_printed(gb, text):
    assert format_size(gb) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.5, "500ms"),
        (2.5, "2.5s"),
        (10, "10s"),
        (59.9999, "1m"),
        (5400, "1h30m"),
        (86401, "1d1s"),
        (-90, "-1m30s"),
    ],
)
def test_a_duration_is_printed(seconds, text):
    assert format_duration(timedelta(seconds=seconds)) == text


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**11))
def test_a_printed_duration_reads_back(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration)) == duration
