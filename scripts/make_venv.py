"""Create .venv with the pinned uv in it, which installs everything else."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

VENV = Path(".venv")


def main() -> None:
    if (VENV / "bin/uv").exists():
        return
    pins = Path("requirements.lock").read_text().splitlines()
    uv = next(pin for pin in pins if pin.startswith("uv=="))
    # Debian ships ensurepip and pip as separate packages; either one will do.
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    if not has_ensurepip and importlib.util.find_spec("pip") is None:
        sys.exit(f"{sys.executable} has no pip. On Debian or Ubuntu: apt install python3-venv")
    venv.create(VENV, with_pip=has_ensurepip, symlinks=True)
    python = str(VENV / "bin/python")
    pip = [python if has_ensurepip else sys.executable, "-m", "pip"]
    if not has_ensurepip:
        pip += ["--python", python]
    subprocess.run([*pip, "install", "-qq", "--disable-pip-version-check", uv], check=True)


if __name__ == "__main__":
    main()
