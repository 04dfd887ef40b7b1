import json

import pytest

from skerry.runs.v1.runs_pb2 import ATTEMPT_REASON_ABORTED, RUN_STATUS_STOPPED
from tests.support.system import last_attempt, task
from tests.support.waiting import until


@pytest.fixture(scope="module")
def failed(system):
    return system.run(task("echo '\x1b[31m[red]'", "exit 7"))


def row_of(name: str, table: str) -> list[str]:
    return next(line.split() for line in table.splitlines() if line.startswith(f"{name} "))


def test_ps_shows_active_runs_and_why_one_is_queued(shell, queued, failed):
    listed = shell.run("ps").out

    assert row_of(queued.name, listed)[1] == "queued"
    assert queued.message in listed
    assert f"{failed.name} " not in listed
    assert row_of(failed.name, shell.run("ps", "-a").out)[1:4] == ["failed", "7", "local-0"]


def test_ps_with_nothing_active_points_to_the_finished_runs(shell):
    result = shell.run("ps")

    assert (result.code, result.out) == (0, "")
    assert "ps -a" in result.err
    assert json.loads(shell.run("ps", "--json").out) == {"runs": []}


def test_a_terminal_gets_colours_and_lines_that_fit(shell, queued):
    assert "\x1b[" in shell.on_terminal("ps").out

    plain = shell.on_terminal("ps", NO_COLOR="1").out
    assert "\x1b" not in plain
    assert max(map(len, plain.splitlines())) <= 80


def test_get_shows_the_spec_as_text_and_the_attempt(shell, failed):
    shown = shell.run("get", failed.name).out

    assert "echo '\\x1b[31m[red]'" in shown
    assert row_of("1", shown)[1:3] == ["failed", "7"]


def test_json_has_the_protos_names_and_default_values(shell, failed):
    def priced():
        run = json.loads(shell.run("get", failed.id, "--json").out)
        return run["cost_usd"] and run

    run = until(priced)

    assert run["cost_usd"] == failed.cost_usd
    assert (run["jobs"][0]["replica"], run["jobs"][0]["ready"]) == (0, False)
    assert run["jobs"][0]["attempts"][0]["exit_code"] == 7


def test_events_are_shown_oldest_first(shell, failed):
    statuses = [line.split()[2] for line in shell.run("events", failed.name).out.splitlines()[1:]]
    assert (statuses[0], statuses[-1]) == ("queued", "failed")

    latest = shell.run("events", failed.name, "--limit", "1", "--json")
    assert [event["status"] for event in json.loads(latest.out)["events"]] == ["RUN_STATUS_FAILED"]
    assert "--limit" in latest.err


def test_logs_prints_the_jobs_bytes_and_nothing_else(shell, failed):
    result = shell.run("logs", failed.name, "--attempt", "1")

    assert (result.code, result.data, result.err) == (0, b"\x1b[31m[red]\n", "")


def test_logs_ends_quietly_when_its_reader_has_had_enough(system, shell):
    run = system.start(task("seq 300000", "sleep 600"))

    with shell.start("logs", "-f", run.name) as process:
        assert process.stdout.readline() == b"1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("until", ["finished", "running"])
def test_wait_succeeds_for_a_run_that_ran_and_failed(shell, failed, until):
    result = shell.run("wait", failed.name, "--for", until)

    assert (result.code, result.out) == (0, "")
    assert result.err.startswith(f"{failed.name}: failed")


def test_wait_fails_for_a_run_that_does_not_get_to_run(system, shell, queued):
    timed_out = shell.run("wait", queued.name, "--for", "running", "--timeout", "10ms")
    assert timed_out.code == 1
    assert "Timed out" in timed_out.err and "queued" in timed_out.err

    system.client.stop_run(queued.id)
    stopped = shell.run("wait", queued.name, "--for", "running")
    assert stopped.code == 1
    assert "without ever running" in stopped.err


def test_stop_goes_on_past_an_unknown_name(system, shell, failed):
    run = system.start(task("sleep 600"))

    result = shell.run("stop", "-y", "no-such-run", failed.name, run.name)

    assert result.code == 1
    assert "no-such-run" in result.err
    assert f"{failed.name} had already finished" in result.err
    assert system.finish(run).status == RUN_STATUS_STOPPED


def test_stop_asks_on_a_terminal_and_can_abort(system, shell):
    run = system.start(task("trap '' TERM; sleep 600"))

    assert shell.on_terminal("stop", run.name, typed="n\n").code == 1
    assert system.client.get_run(run.id).status == run.status

    assert shell.on_terminal("stop", "--abort", run.name, typed="yes\n").code == 0
    assert last_attempt(system.finish(run)).reason == ATTEMPT_REASON_ABORTED


def test_fleets_are_listed_and_shown(shell):
    assert "$3,600.00" in row_of("local", shell.run("fleet", "list").out)
    assert row_of("local-0", shell.run("fleet", "get", "local").out)[1] in ("idle", "busy")

    fleet = json.loads(shell.run("fleet", "get", "local", "--json").out)
    assert [instance["name"] for instance in fleet["instances"]] == ["local-0"]


@pytest.mark.parametrize("command", ["get", "logs", "events"])
def test_an_unknown_run_is_one_message(shell, command):
    result = shell.run(command, "no-such-run")

    assert (result.code, result.out) == (1, "")
    assert len(result.err.splitlines()) == 1
    assert "no-such-run" in result.err
