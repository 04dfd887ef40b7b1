import json
import signal

from skerry.runs.v1.runs_pb2 import RUN_STATUS_RUNNING
from tests.support.system import unique_name

FROM_STDIN = ("apply", "-y", "-f", "-")


def document(name: str, command: str, extra: str = "") -> str:
    return f"type: task\nname: {name}\ncommands: [{json.dumps(command)}]\n{extra}"


def write_task(shell, command: str) -> str:
    name = unique_name()
    (shell.folder / "task.yml").write_text(document(name, command))
    return name


def test_apply_passes_on_the_jobs_bytes_and_exit_code(shell):
    for _ in range(5):  # The closing line does not wait for a ledger that lags.
        name = unique_name()
        text = document(name, r"printf '\377\r%s' $SECRET; exit 3", "env: [SECRET]")
        result = shell.run(*FROM_STDIN, stdin=text, SECRET="hunter2")
        if "cost unknown" not in result.err:
            break

    assert (result.code, result.data) == (3, b"\xff\rhunter2")
    assert "hunter2" not in result.err
    closing = result.err.splitlines()[-1]
    assert closing.startswith(f"{name}: failed")
    assert "duration" in closing and "cost $" in closing


def test_a_run_that_could_not_start_exits_1(shell):
    result = shell.run(
        *FROM_STDIN, stdin=document(unique_name(), "true", "working_dir: /dev/null/x")
    )

    assert result.code == 1
    assert "/dev/null/x" in result.err.splitlines()[-1]


def test_json_keeps_the_jobs_output_off_standard_output(shell):
    result = shell.run(*FROM_STDIN, "--json", stdin=document(unique_name(), "expr 6 \\* 7"))

    assert result.code == 0
    assert json.loads(result.out)["status"] == "RUN_STATUS_DONE"
    assert "42" in result.err.splitlines()


def test_documents_are_followed_in_order_and_the_first_failure_counts(shell):
    commands = ["echo one", "echo two; exit 4", "echo three; exit 5"]
    text = "---\n".join(document(unique_name(), command) for command in commands)

    result = shell.run(*FROM_STDIN, stdin=text)

    assert (result.code, result.out) == (4, "one\ntwo\nthree\n")


def test_detached_it_prints_the_name_and_an_active_name_is_refused(shell):
    name = write_task(shell, "sleep 600")

    first = shell.run("apply", "-ydf", "task.yml")
    second = shell.run("apply", "-ydf", "task.yml")

    assert (first.code, first.out) == (0, f"{name}\n")
    assert (second.code, second.out) == (1, "")
    assert "active" in second.err


def test_one_bad_document_keeps_the_whole_file_from_being_applied(system, shell):
    name = unique_name()

    result = shell.run(*FROM_STDIN, stdin=document(name, "true") + "---\ntype: tusk\n")

    assert result.code == 2
    assert name not in [run.name for run in system.client.list_runs()]


def test_on_a_terminal_it_asks_first(system, shell):
    name = write_task(shell, "printf unfinished")

    declined = shell.on_terminal("apply", "-f", "task.yml", typed="\n")
    assert declined.code == 1
    assert name not in [run.name for run in system.client.list_runs()]

    accepted = shell.on_terminal("apply", "-f", "task.yml", typed="y\n", NO_COLOR="1")
    assert accepted.code == 0
    assert f"unfinished\n{name}: done" in accepted.out


def test_ctrl_c_detaches_and_leaves_the_run_going(system, shell):
    name = write_task(shell, "echo ready; sleep 600")

    with shell.start("apply", "-yf", "task.yml") as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()

    assert process.returncode == 130
    assert f"skerry logs -f {name}" in err.decode()
    assert f"skerry stop {name}" in err.decode()
    assert system.client.wait_run(name, "running").status == RUN_STATUS_RUNNING


def test_it_says_why_a_run_is_queued_and_exits_1_if_that_is_stopped(system, shell, queued):
    name = write_task(shell, "true")

    with shell.start("apply", "-yf", "task.yml") as process:
        said = next(line for line in process.stderr if b": queued" in line and b"room" in line)
        system.client.stop_run(name)
        process.communicate()

    assert said.startswith(f"{name}: queued".encode())
    assert process.returncode == 1
