"""One pretend machine: a folder, and a process that hands each connection to an sshd.

That process adopts its orphans, as init does, so all that the machine runs stays below it.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PR_SET_CHILD_SUBREAPER = 36
KILL_SECONDS = 10

# It also hides the computer's real GPUs from a type that has none.
NVIDIA_SMI = """\
#!/usr/bin/env python3
import json, pathlib, sys
query = [one.partition("=")[2] for one in sys.argv if one.startswith("--query-gpu=")]
fields = query[0].split(",") if query else ["index", "name", "memory.total", "uuid"]
for gpu in json.loads(pathlib.Path(__file__).with_name("gpus.json").read_text()):
    print(", ".join(gpu.get(field, "[N/A]") for field in fields))
"""


def check_account() -> None:
    if (shell := Path(pwd.getpwuid(os.geteuid()).pw_shell)).name in ("nologin", "false"):
        raise OSError(f"{_user()} has the shell {shell}. Run Skerry as a user who can log in.")


def furnish(folder: Path, public_key: str, row: dict[str, str]) -> None:
    tools = folder / "bin"
    tools.mkdir(parents=True)
    (folder / "home").mkdir()
    (tools / "python3").symlink_to(Path(sys.executable).resolve())
    (tools / "nvidia-smi").write_text(NVIDIA_SMI)
    (tools / "nvidia-smi").chmod(0o755)
    gpus = [_gpu(index, row) for index in range(int(row["gpu_count"]))]
    (tools / "gpus.json").write_text(json.dumps(gpus))
    (folder / "authorized_keys").write_text(f"{public_key}\n")
    key = str(folder / "host_key")
    _run(_find("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key)
    (folder / "sshd_config").write_text(_sshd_config(folder))
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    _run(*_sshd(folder), "-t")


def switch_on(folder: Path, boot_seconds: float) -> None:
    with socket.socket() as port, (folder / "power").open("w") as power:
        port.bind(("127.0.0.1", 0))
        if not boot_seconds:
            port.listen()
        (folder / "port").write_text(str(port.getsockname()[1]))
        fcntl.flock(power, fcntl.LOCK_EX)
        with (folder / "console.log").open("a") as console:
            # In a session of its own and with no pipe of ours, so that it outlives this call.
            subprocess.Popen(
                [sys.executable, "-IS", __file__, str(boot_seconds), "machine", folder],
                stdin=port.fileno(),
                stdout=power,
                stderr=console,
                cwd=folder,
                env={},
                start_new_session=True,
            )


def is_on(folder: Path) -> bool:
    try:
        with (folder / "power").open() as power:
            fcntl.flock(power, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def address(folder: Path) -> dict[str, str | int]:
    return {"host": "127.0.0.1", "port": int((folder / "port").read_text()), "user": _user()}


def switch_off(folder: Path) -> None:
    """Kill from the leaves inwards, so that no process is orphaned out of sight."""
    deadline = time.monotonic() + KILL_SECONDS
    while True:
        tops, below = _processes(folder)
        if not tops and not is_on(folder):
            return
        if time.monotonic() > deadline:
            raise OSError(f"The processes of {folder} do not end. Look for a hung disk.")
        _send(tops, signal.SIGSTOP)
        if not below:  # They may have forked before they stopped.
            tops, below = _processes(folder)
        _send(below or tops, signal.SIGKILL)
        time.sleep(0.01)


def _processes(folder: Path) -> tuple[set[int], set[int]]:
    """The machine's own process, or the agent's if that was killed, and all below."""
    agent = folder / "agent"
    endings = (f"\0machine\0{folder}\0", f"\0shim\0{agent}\0", f"\0runner\0{agent}\0")
    tops, children = set(), defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, ValueError):
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            state, parent = stat.rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children[int(parent)].append(pid)
                if os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).endswith(endings):
                    tops.add(pid)
    below, unvisited = set(), list(tops)
    while unvisited:
        found = children.pop(unvisited.pop(), [])
        below.update(found)
        unvisited += found
    return tops - below, below


def _send(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _gpu(index: int, row: dict[str, str]) -> dict[str, str]:
    return {
        "index": str(index),
        "uuid": f"GPU-{uuid.uuid4()}",
        "name": f"NVIDIA {row['gpu_name']}",
        "memory.total": f"{float(row['gpu_memory']) * 1024:.0f}",
    }


def _sshd_config(folder: Path) -> str:
    environment = {
        "SKERRY_AGENT_DIR": folder / "agent",
        # Or each login would run your rc files, and a deletion could kill one that holds a lock.
        "HOME": folder / "home",
        "PATH": f"{folder / 'bin'}:{SYSTEM_PATH}",
        # A container would outlive the machine.
        "DOCKER_HOST": "unix:///dev/null",
    }
    settings = {
        "HostKey": _quoted(str(folder / "host_key")),
        "AuthorizedKeysFile": _quoted(str(folder / "authorized_keys").replace("%", "%%")),
        "AllowUsers": _user(),
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",
        "PermitUserRC": "no",
        "UsePAM": "yes" if _is_root_locked() else "no",
        "SetEnv": " ".join(_quoted(f"{name}={value}") for name, value in environment.items()),
    }
    return "".join(f"{name} {value}\n" for name, value in settings.items())


def _is_root_locked() -> bool:
    """Without PAM, sshd takes a root with no password for an account that may not log in."""
    with contextlib.suppress(OSError):
        return os.geteuid() == 0 and "\nroot:!" in "\n" + Path("/etc/shadow").read_text()
    return False


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _user() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name


def _sshd(folder: Path) -> list[str]:
    return [_find("sshd"), "-f", str(folder / "sshd_config")]


def _find(program: str) -> str:
    if path := shutil.which(program, path=SYSTEM_PATH):
        return path
    raise OSError(f"There is no {program} on this computer. Install openssh-server.")


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr}")


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve(boot_seconds: float, folder: Path) -> NoReturn:
    """Standard input is the port, and standard output holds the lock that says that it is on."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, _reap)
    port = socket.socket(fileno=0)
    time.sleep(boot_seconds)
    port.listen()
    print(f"Listening since {time.time()}", file=sys.stderr, flush=True)
    while True:
        with port.accept()[0] as connection:
            sshd = [*_sshd(folder), "-i", "-E", str(folder / "console.log")]
            subprocess.Popen(sshd, stdin=connection.fileno(), stdout=connection.fileno())


if __name__ == "__main__":
    _serve(float(sys.argv[1]), Path(sys.argv[3]))
