from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skerry.fleets.v1.fleets_pb2 import Fleet
from skerry.inputs import Progress
from skerry.runs.v1.runs_pb2 import Run
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_cli.output import Screen
from skerry_cli.text import printable, width
from skerry_cli.views.fleets import fleets_table
from skerry_cli.views.layout import Row, table
from skerry_cli.views.runs import job_exit_code, run_details, runs_table
from skerry_cli.views.specs import spec_fields
from skerry_cli.views.uploads import upload_bar
from skerry_cli.views.values import cost, elapsed

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
PIPE = Screen()
TERMINAL = Screen(columns=80)
REASON = "Waiting for 8 CPUs and 64GB of memory, which other runs in the fleet local are holding."


def run(name="train", status="DONE", attempt=None, **fields) -> Run:
    return Run(
        name=name,
        status=f"RUN_STATUS_{status}",
        create_time=NOW - timedelta(minutes=5),
        jobs=[{"attempts": [attempt or {}]}],
        **fields,
    )


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        ("", "unknown"),
        ("0.00", "$0.00"),
        ("0.000000001", "$0.000000001"),
        ("0.000416667", "$0.000417"),
        ("0.50", "$0.50"),
        ("0.125", "$0.125"),
        ("0.9999", "$1.00"),
        ("1234.567", "$1,234.57"),
    ],
)
def test_a_cost_keeps_its_significant_digits(usd, shown):
    assert cost(usd) == shown


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (-3, "0s"),
        (0.042, "42ms"),
        (4.25, "4.2s"),
        (59.99, "59.9s"),
        (187, "3m07s"),
        (3660, "1h01m"),
        (190800, "2d05h"),
    ],
)
def test_a_duration_shows_its_largest_units(seconds, shown):
    assert elapsed(timedelta(seconds=seconds)) == shown


def test_ps_has_one_line_for_each_run_when_piped():
    runs = [
        run("waiting", "QUEUED", message="No room.", cost_usd="0.00", duration=timedelta()),
        run("broke", "FAILED", {"exit_code": 3, "instance": "local-0"}, message="Exit code 3."),
    ]

    assert list(runs_table(runs, NOW, PIPE)) == [
        "NAME     STATUS  EXIT  INSTANCE  DURATION  COST     AGE  MESSAGE",
        "waiting  queued  -     -         0s        $0.00    5m   No room.",
        "broke    failed  3     local-0   unknown   unknown  5m",
    ]


def test_ps_fits_80_columns_and_cuts_nothing_short():
    longest = "a" * 41
    runs = [
        run(longest, "PROVISIONING", {"instance": "local-0"}, cost_usd="0.000000417"),
        run("waiting", "QUEUED", message=REASON),
    ]

    lines = list(runs_table(runs, NOW, TERMINAL))

    assert max(map(len, lines)) <= 80
    assert longest in lines
    assert REASON in " ".join(" ".join(lines).split())


def test_a_status_from_a_newer_server_is_shown_as_unknown():
    assert "later  unknown" in "\n".join(runs_table([Run(name="later", status=99)], NOW, PIPE))


def test_escapes_markup_and_bidi_marks_stay_text():
    nasty = "[bold]\x1b[2J\u202eab\r\x9b"
    shown = "[bold]\\x1b[2J\\u202eab\\r\\x9b"
    subject = run(message=nasty, spec=RunSpec(commands=[nasty], working_dir=nasty))

    assert "\n".join(run_details(subject, NOW, PIPE)).count(shown) == 3


def test_wide_and_combining_characters_keep_columns_aligned():
    rows = [Row(["日本語", "x"]), Row(["e\u0301", "y"])]

    assert list(table(["A", "B"], rows, PIPE)) == ["A       B", "日本語  x", "e\u0301       y"]


def test_an_ascii_terminal_gets_escapes_and_aligned_columns():
    lines = table(["A", "B"], [Row(["é", "x"])], Screen(encoding="ascii"))

    assert list(lines) == ["A     B", "\\xe9  x"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(), st.text(), st.none() | st.integers(1, 120))
def test_no_text_can_garble_a_table(cell, message, columns):
    lines = list(table(["A", "B"], [Row([cell, "|"], message)], Screen(columns)))

    assert all(line.isprintable() for line in lines)
    if columns is None:
        assert len(lines) == 2
        assert lines[0].index("B") == max(1, width(printable(cell))) + 2


def test_a_progress_bar_keeps_the_end_of_a_long_path():
    progress = Progress("data/" * 20 + "train.csv", "uploading", 3 << 19, 6 << 20)

    assert upload_bar(progress, TERMINAL) == (
        ".../data/data/data/data/train.csv [#####...............] uploading 1.5MB of 6MB"
    )


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(), st.integers(0, 2**40), st.integers(0, 2**40), st.integers(1, 120))
def test_no_text_can_garble_or_wrap_a_progress_bar(label, done, total, columns):
    line = upload_bar(Progress(label, "packing", done, total), Screen(columns))

    assert line.isprintable()
    assert width(line) < columns


def test_a_spec_in_brief_hides_env_values_and_shortens_scripts():
    spec = RunSpec(
        commands=["\n".join(f"step {n}" for n in range(30))],
        env={"TOKEN": "hunter2"},
        resources={"cpu": {"count": {"min": 2}}, "memory": {"min_gb": 0.5, "max_gb": 8}},
        max_duration=timedelta(minutes=90),
        stop_duration=timedelta(seconds=-1),
    )

    assert [(label, value) for label, value in spec_fields(spec) if value][9:] == [
        ("", "step 9"),
        ("", "... and 20 more lines"),
        ("Env", "TOKEN"),
        ("Resources", "cpu 2.., memory 512MB..8GB"),
        ("Max duration", "1h30m"),
        ("Stop duration", "off"),
    ]


def test_a_run_exits_as_the_first_of_its_jobs_that_failed():
    jobs = [{"attempts": [{"exit_code": 9}, {"exit_code": code}]} for code in (0, 3, 4)]

    assert job_exit_code(Run(jobs=jobs)) == 3
    assert job_exit_code(Run(jobs=jobs[:1])) == 0
    assert job_exit_code(run()) is None


def test_a_fleet_adds_up_its_instances():
    host = {"total": {"cpus": 8, "memory_gb": 31.25, "gpus": 8}, "price_usd": "1.20"}
    busy = {"job_count": 3, "allocated": {"cpus": 0.1 * 3, "memory_gb": 0.375, "gpus": 2}}
    fleet = Fleet(
        name="lab",
        create_time=NOW - timedelta(days=2),
        instances=[
            {**host, "status": "INSTANCE_STATUS_IDLE"},
            {**host, **busy, "status": "INSTANCE_STATUS_BUSY"},
        ],
    )

    assert list(fleets_table([fleet], NOW, PIPE))[1] == (
        "lab   1 busy, 1 idle  3     2/16  0.3/16  0.4/62.5GB  $2.40    2d"
    )
