import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from skerry.home import Credentials, write_credentials
from skerry_cli.main import COMMANDS

TASK = "type: task\ncommands: [echo hi]\n"


def test_version_and_help(offline):
    assert offline.run("--version").out == f"skerry {version('skerry')}\n"
    listed = offline.run("--help").out.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == list(COMMANDS)


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", {"grpc", "rich", "yaml", "sqlalchemy"}), ("ps", {"rich", "yaml", "sqlalchemy"})],
)
def test_a_command_imports_only_what_it_needs(offline, command, unwanted):
    report = offline.run(command, PYTHONPROFILEIMPORTTIME="1").err

    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


@pytest.mark.parametrize("args", [["ps"], ["logs", "-f", "a"], ["apply", "-y", "-f", "-"]])
def test_a_server_that_is_down_gives_one_message(offline, closed_address, args):
    offline.home.mkdir()
    write_credentials(offline.home, Credentials(closed_address, "token"))

    result = offline.run(*args, stdin=TASK)

    assert (result.code, result.out) == (1, "")
    assert result.err.count("Error:") == 1
    assert f"not up at {closed_address}. Start it with `skerry up" in result.err.splitlines()[-1]


def test_a_home_that_never_had_a_server_says_how_to_start_one(offline):
    result = offline.run("ps")

    assert result.code == 1
    assert str(offline.home) in result.err
    assert "skerry up" in result.err


@pytest.mark.parametrize(
    ("text", "expected"),
    [("type: task\ncomands: [a]\n", "task.yml:2: comands"), ("type: [task\n", "task.yml:")],
)
def test_a_bad_file_is_refused_with_its_line(offline, text, expected):
    (offline.folder / "task.yml").write_text(text)

    result = offline.run("apply", "-f", "task.yml", "-y")

    assert (result.code, result.out) == (2, "")
    assert expected in result.err


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["apply", "-f", "-"], "Add -y"),
        (["stop", "train"], "Add -y"),
        (["apply", "-y", "-f", b"caf\xe9.yml"], "no such file"),
        (["get", b"\xff\x1b[2J"], "'\\xff\\x1b[2J' is not UTF-8"),
        (["events", ""], "it is empty"),
        (["logs", "train", "--node", "99999999999"], "not in the range"),
        (["wait", "train", "--timeout", "soon"], "not a duration"),
        (["plan", "-f", "a.yml", "b.yml"], "`plan` takes one file"),
        (["offers", "--spot", "--on-demand"], "or neither"),
        (["offers", "--gpu", "4090"], "did you mean `RTX4090`"),
        (["offers", "--cpu", "8..2"], "--cpu: "),
        (["offers", "--memory", "\x1b[2J"], "--memory: "),
        (["offers", "--gpu", b"\xff"], "--gpu: "),
        (["offers", "--max-price", "nan"], "not an amount of dollars"),
        (["offers", "--region", "north,"], "it is empty"),
        (["log"], "Did you mean 'logs'?"),
        ([], "Usage:"),
    ],
)
def test_bad_usage_exits_2(offline, args, expected):
    result = offline.run(*args, stdin=TASK)

    assert (result.code, result.out) == (2, "")
    assert expected in result.err
    assert "\x1b" not in result.err


def test_an_ascii_terminal_gets_escapes(offline):
    assert "'\\u65e5'" in offline.run("日", PYTHONIOENCODING="ascii").err


def test_token_print_needs_no_server(offline, closed_address):
    offline.home.mkdir()
    write_credentials(offline.home, Credentials(closed_address, "stored"))

    assert offline.run("token", "print").out == "stored\n"
    overridden = offline.run("token", "print", "--json", SKERRY_TOKEN="named")
    assert json.loads(overridden.out) == {"token": "named"}


def test_a_full_disk_is_a_message(offline, closed_address):
    env = offline.env | {"SKERRY_ADDRESS": closed_address, "SKERRY_TOKEN": "token"}
    command = [sys.executable, "-m", "skerry_cli", "token", "print"]

    with open("/dev/full", "w") as full:
        done = subprocess.run(command, env=env, stdout=full, stderr=subprocess.PIPE, text=True)

    assert (done.returncode, done.stderr) == (1, "Error: No space left on device\n")


def test_a_child_forked_after_a_call_starts_none_of_grpcs_threads(offline, closed_address):
    offline.home.mkdir()
    write_credentials(offline.home, Credentials(closed_address, "token"))
    env = {name: value for name, value in offline.env.items() if not name.startswith("GRPC_")}
    program = """if True:
        import contextlib, os, sys
        from skerry_cli.session import connect
        connect().close()
        import grpc
        with grpc.insecure_channel(sys.argv[1]) as channel:
            with contextlib.suppress(grpc.RpcError):
                channel.unary_unary("/any/Call")(b"")
            for _ in range(20):  # gRPC overlooks a fork while one of its threads is busy.
                if os.fork() == 0:
                    os._exit(len(os.listdir("/proc/self/task")))
                print(os.waitstatus_to_exitcode(os.wait()[1]))
    """

    command = [sys.executable, "-c", program, closed_address]
    done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert done.stdout.split() == ["1"] * 20, done.stderr
