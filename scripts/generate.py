"""Write all that comes from proto/, or with --check, fail if any of it is out of date."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path("proto")
API = Path("libs/api")
DESCRIPTOR_SET = Path("skerry/public_api.binpb")
INTERNAL = ("internal.proto", "routes.proto")
# Each page, and the script that prints it.
REFERENCES = {
    Path("docs/configuration.md"): "reference.py",
    Path("docs/api-reference.md"): "api_reference.py",
}


def protoc(*arguments: str | Path) -> None:
    plugins = Path(sys.executable).parent
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *arguments],
        env={**os.environ, "PATH": f"{plugins}{os.pathsep}{os.environ['PATH']}"},
        check=True,
    )


def generate() -> dict[Path, bytes]:
    protos = sorted(PROTO.rglob("*.proto"))
    with_services = [proto for proto in protos if "\nservice " in proto.read_text()]
    public = [proto for proto in protos if proto.name not in INTERNAL]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        protoc(f"--python_out={out}", f"--mypy_out=quiet:{out}", *protos)
        protoc(f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}", *with_services)
        # Envoy's JSON transcoder and reflection both serve this, comments included.
        protoc(
            f"--descriptor_set_out={out / DESCRIPTOR_SET}",
            "--include_imports",
            "--include_source_info",
            *public,
        )
        for package in [path for path in (out / "skerry").rglob("*") if path.is_dir()]:
            (package / "__init__.py").touch()
        files = [path for path in out.rglob("*") if path.is_file()]
        return {API / path.relative_to(out): path.read_bytes() for path in files}


def references() -> dict[Path, bytes]:
    """They are made from the stubs in the tree, so those must be brought up to date first."""
    return {
        page: subprocess.check_output([sys.executable, Path(__file__).with_name(script)])
        for page, script in REFERENCES.items()
    }


def update(wanted: dict[Path, bytes], leftovers: list[Path]) -> None:
    stale = [path for path in wanted if not path.exists() or path.read_bytes() != wanted[path]]
    if "--check" in sys.argv:
        if stale or leftovers:
            names = "\n  ".join(map(str, sorted(stale + leftovers)))
            sys.exit(f"Out of date; run `make proto`:\n  {names}")
        return
    for path in leftovers:
        path.unlink()
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(wanted[path])


def main() -> None:
    stubs = generate()
    existing = [path for path in API.rglob("*_pb2*.py*") if path.suffix != ".pyc"]
    update(stubs, [path for path in existing if path not in stubs])
    update(references(), [])


if __name__ == "__main__":
    main()
