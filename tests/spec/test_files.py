"""Files as people save them, and paths that hold no file."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from skerry_spec import SpecError, read_file
from skerry_spec.text import MAX_FILE_BYTES, decode
from tests.spec.samples import FULL, FULL_SPEC, TASK, problem_of, spec_of

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings_and_line_ends_give_the_same_spec(tmp_path, encoding, mark, newline):
    path = tmp_path / "données.yml"
    path.write_bytes((mark + FULL.replace("\n", newline)).encode(encoding))
    assert [document.spec for document in read_file(path, {})] == [FULL_SPEC]


@pytest.mark.parametrize(
    "text",
    [
        "---\n" + FULL,
        "\ufeff" + FULL,
        "---\n\ufeff" + FULL,
        "%YAML 1.2\n---\n" + FULL + "...\n",
        "\n# a comment\n\n" + FULL + "\n\n",
        FULL.rstrip(),
        "".join(f"  {line}\n" for line in FULL.splitlines()),
        "".join(line + ("\n" if line[:3] == "   " else "  \n") for line in FULL.splitlines()),
    ],
)
def test_layouts_give_the_same_spec(either_parser, text):
    assert spec_of(text) == FULL_SPEC


def test_another_encoding_is_refused_at_its_line():
    with pytest.raises(SpecError, match=r"^t.yml:4: this is not UTF-8 text; save"):
        decode(FULL.encode("cp1252", "replace"), "t.yml")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(SpecError, match=r"absent\.yml: no such file"):
        read_file(tmp_path / "absent.yml", {})
    with pytest.raises(SpecError, match="is a folder"):
        read_file(tmp_path, {})


@posix_only
def test_a_file_that_cannot_be_opened_gives_the_reason(tmp_path):
    loop = tmp_path / "loop.yml"
    loop.symlink_to(loop)
    with pytest.raises(SpecError, match=r"cannot be read \(.*symbolic links"):
        read_file(loop, {})


@pytest.mark.parametrize("text", ["", "\n \n", "# only a comment\n", "---\n", "\ufeff"])
def test_an_empty_file_is_refused(tmp_path, text):
    (tmp_path / "t.yml").write_bytes(text.encode())
    with pytest.raises(SpecError, match="the file is empty"):
        read_file(tmp_path / "t.yml", {})


def test_the_size_limit_is_exact_and_counts_bytes(tmp_path):
    path = tmp_path / "t.yml"
    path.write_bytes(TASK.encode().ljust(MAX_FILE_BYTES, b"#"))
    assert read_file(path, {})[0].spec.commands == ["echo hi"]

    path.write_bytes(TASK.encode().ljust(MAX_FILE_BYTES + 1, b"#"))
    with pytest.raises(SpecError, match="limit of 1 MiB"):
        read_file(path, {})
    assert "limit of 1 MiB" in problem_of(TASK + "#" + "é" * (MAX_FILE_BYTES // 2)).message


@posix_only
def test_a_pipe_is_read_and_an_endless_one_is_cut_off():
    with subprocess.Popen(["echo", TASK], stdout=subprocess.PIPE) as echo:
        assert read_file(Path(f"/dev/fd/{echo.stdout.fileno()}"), {})[0].spec.commands == [
            "echo hi"
        ]
    with (
        subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes,
        pytest.raises(SpecError, match="limit of 1 MiB"),
    ):
        read_file(Path(f"/dev/fd/{yes.stdout.fileno()}"), {})


def test_imports_stay_light():
    script = (
        "import sys, skerry_spec.units\n"
        "print(*{'yaml', 'google.protobuf'} & sys.modules.keys(), end='|')\n"
        "from skerry_spec import read_text, validate\n"
        "print(*{'grpc', 'sqlalchemy', 'redis'} & sys.modules.keys(), end='|')\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "||"
