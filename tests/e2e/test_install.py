"""Skerry installed outside the checkout, and the demo."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.tools import REPOSITORY

pytestmark = pytest.mark.installs

UV = Path(sys.executable).with_name("uv")
NOBODY = pwd.getpwnam("nobody")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, folder, python=sys.executable):
    run(UV, "venv", "--python", python, folder)
    pins = ("--constraint", REPOSITORY / "requirements.lock")
    # Copied, so that another user can read it wherever uv keeps its cache.
    options = ("--python", folder / "bin/python", "--link-mode", "copy")
    run(UV, "pip", "install", *options, *pins, source, umask=0o022)
    return folder / "bin/skerry"


def check_hello(skerry, folder, environment, **user):
    shutil.copy(REPOSITORY / "examples/hello.yml", folder)
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SKERRY_", "XDG_", "PYTHON"))}
    options = {"cwd": folder, "env": {**kept, **environment}, **user}
    try:
        run(skerry, "up", "--detach", "--port", "0", **options)
        assert "step 3 of 3" in run(skerry, "apply", "-f", "hello.yml", "-y", **options)
        return json.loads(run(skerry, "status", "--json", **options))
    finally:
        run(skerry, "down", **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--wheel", "--out-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def test_from_a_git_url(tmp_path):
    skerry = install(f"git+file://{REPOSITORY}", tmp_path / "venv")

    status = check_hello(skerry, tmp_path, {"SKERRY_HOME": str(tmp_path / "home")})

    assert all(process["healthy"] for process in status["processes"])


def test_from_the_wheel_as_an_ordinary_user_with_nothing_cached(wheel):
    user = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
    user = user if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        skerry = install(wheel, folder / "venv", python_for(user))
        if user:
            os.chown(folder, NOBODY.pw_uid, NOBODY.pw_gid)

        status = check_hello(skerry, folder, {"HOME": name}, **user)

        assert status["home"] == f"{name}/.skerry"
        options = {"cwd": folder, "env": {"HOME": name}, **user}
        run(skerry, "backup", "saved", **options)
        (folder / ".skerry").rename(folder / "old")
        run(skerry, "restore", "saved", **options)
        check_hello(skerry, folder, {"HOME": name}, **user)


def python_for(user):
    probe = "import sys; sys.exit(sys.version_info < (3, 11))"
    for python in (os.path.realpath(sys.executable), "/usr/local/bin/python3", "/usr/bin/python3"):
        try:
            if subprocess.run([python, "-I", "-c", probe], cwd="/", **user).returncode == 0:
                return python
        except OSError:
            continue
    pytest.skip("no Python 3.11 that an ordinary user can run")


def test_the_demo_works_twice_and_leaves_nothing_running(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path), "SKERRY_SERVER": "another"}

    for _ in range(2):
        shown = run(sys.executable, "scripts/demo.py", cwd=REPOSITORY, env=environment)

        for words in ("step 3 of 3", "Duration", "Cost", "example price", "skerry up --detach"):
            assert words in shown
        assert list(tmp_path.iterdir()) == []
