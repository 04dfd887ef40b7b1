import io
import os
import subprocess
import sys
import tarfile

import pytest

from skerry import InputError, selection
from skerry.inputs import check_inputs
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_agent.protocol import MAX_UPLOAD_ENTRIES
from tests.api.trees import commit_all, git, packed, selected, sent, write


def contents(base, path):
    with tarfile.open(fileobj=io.BytesIO(packed(*selected(base, path)))) as tar:
        assert {(m.mtime, m.uid, m.gid, m.uname) for m in tar} == {(0, 0, 0, "")}
        return [
            (m.name, m.mode, tar.extractfile(m).read() if m.isreg() else m.linkname) for m in tar
        ]


def refusal(base, **fields):
    with pytest.raises(InputError) as caught:
        check_inputs(RunSpec(**fields), base)
    return f"{caught.value.field}: {caught.value}"


def test_an_archive_holds_files_folders_and_links_in_order(tmp_path):
    odd, long = os.fsdecode(b"caf\xe9"), "é" * 120
    write(tmp_path, {"top/run": "x", f"top/b/{odd}": "odd", f"top/{long}": "", "other/file": ""})
    (tmp_path / "top/run").chmod(0o4700)
    (tmp_path / "top/empty").mkdir()
    (tmp_path / "top/link").symlink_to("../other")
    os.mkfifo(tmp_path / "top/pipe")

    assert contents(tmp_path, "top") == [
        ("folder", 0o755, ""),
        ("folder/b", 0o755, ""),
        (f"folder/b/{odd}", 0o644, b"odd"),
        ("folder/empty", 0o755, ""),
        ("folder/link", 0o755, "../other"),
        ("folder/run", 0o755, b"x"),
        (f"folder/{long}", 0o644, b""),
    ]


def test_a_named_link_is_followed_and_keeps_its_name(tmp_path, monkeypatch):
    write(tmp_path, {"real/file": "text"})
    (tmp_path / "to-file").symlink_to("real/file")
    (tmp_path / "to-folder").symlink_to("real")
    monkeypatch.setenv("HOME", str(tmp_path))

    assert contents(tmp_path / "real", "~/to-file") == [("to-file", 0o644, b"text")]
    assert contents(tmp_path, "to-folder") == contents(tmp_path, "real")


def test_only_content_and_the_executable_bit_change_the_archive(tmp_path):
    write(tmp_path, {"one/a": "1", "one/b": "2", "two/b": "2", "two/a": "1"})
    os.utime(tmp_path / "two/a", (1, 1))
    (tmp_path / "two/b").chmod(0o600)
    first = packed(*selected(tmp_path, "one"))

    assert packed(*selected(tmp_path, "two")) == first
    (tmp_path / "two/b").chmod(0o700)
    assert packed(*selected(tmp_path, "two")) != first


@pytest.mark.parametrize("text", ["", "longer"])
def test_a_file_that_changes_size_is_not_sent_torn(tmp_path, text):
    write(tmp_path, {"log": "text"})
    listed = selected(tmp_path)
    write(tmp_path, {"log": text})

    with pytest.raises(InputError, match="'log' in it changed"):
        packed(*listed)


def test_a_repo_is_sent_as_its_working_tree(tmp_path):
    library, repo = tmp_path / "library", tmp_path / "repo"
    write(library, {".gitignore": "*.tmp", "forced.tmp": ""})
    commit_all(library)
    write(repo, {".gitignore": "*.log\nout/", ".skerryignore": "big", "big": "", "deleted": ""})
    write(repo, {"forced.log": "", "out/deep/forced": ""})
    commit_all(repo)
    git(repo, "submodule", "-q", "add", str(library), "lib")
    (repo / "deleted").unlink()
    write(repo, dict.fromkeys(["new", "staged.log", "a.log", "out/deep/a", "mine", "users"], ""))
    write(repo, {"lib/a.log": "", "lib/a.tmp": "", ".git/info/exclude": "mine"})
    write(tmp_path, {"config/git/ignore": "users"})
    git(repo, "add", "--force", "staged.log")

    assert sent(repo, key="repos") == {
        *(".gitignore", ".gitmodules", ".skerryignore", "forced.log", "new", "out/deep/forced"),
        *("staged.log", "lib/.gitignore", "lib/a.log", "lib/forced.tmp"),
    }
    assert sent(library / "..", "repo/lib", "repos") == {".gitignore", "a.log", "forced.tmp"}


def test_a_repo_may_be_part_of_one_or_a_plain_folder(tmp_path, monkeypatch):
    write(tmp_path, {"repo/.gitignore": "*.log", "repo/sub/forced.log": "", "plain/a": ""})
    commit_all(tmp_path / "repo")
    write(tmp_path, {"repo/sub/new.log": ""})

    assert sent(tmp_path, "repo/sub", "repos") == {"forced.log"}
    monkeypatch.setenv("PATH", str(tmp_path))
    assert sent(tmp_path, "plain", "repos") == {"a"}
    with pytest.raises(InputError, match="Git cannot be run"):
        sent(tmp_path, "repo", "repos")


def test_a_local_repo_must_be_on_its_branch_and_hash(tmp_path):
    write(tmp_path, {"repo/a": "", "plain/a": ""})
    commit_all(tmp_path / "repo")
    commit = git(tmp_path / "repo", "rev-parse", "HEAD")

    def repos(path="repo", **fields):
        return {"repos": [{"local_path": path, **fields}]}

    check_inputs(RunSpec(**repos(branch="main", hash=commit[:8].upper())), tmp_path)
    assert "on the branch 'main', not 'dev'" in refusal(tmp_path, **repos(branch="dev"))
    assert f"at the commit {commit[:12]}" in refusal(tmp_path, **repos(hash="0" * 40))
    assert "not a git repository" in refusal(tmp_path, **repos("plain", branch="main"))


def test_a_wrong_entry_is_refused_by_its_field(tmp_path):
    write(tmp_path, {"file": ""})
    os.mkfifo(tmp_path / "pipe")
    files = [{"local_path": "file"}, {"local_path": "no\x1b[2J"}]

    assert refusal(tmp_path, files=files).startswith(r"files[1]: Cannot send 'no\x1b[2J': there is")
    assert "pipe or device" in refusal(tmp_path, files=[{"local_path": "pipe"}])
    assert "must be a folder" in refusal(tmp_path, repos=[{"local_path": "file"}])


def test_sizing_stops_at_a_limit_and_names_the_largest(tmp_path, monkeypatch):
    write(tmp_path, {"a": "x" * 100, "data/1": "x" * 1024, "data/2": "x" * 1024, "z": "x" * 9999})

    with pytest.raises(InputError, match=r"of 2 KiB.*'data/' \(2 KiB\), 'a' \(100.*skerryignore"):
        selected(tmp_path, limit=2048)

    assert selection.MAX_ENTRIES == MAX_UPLOAD_ENTRIES
    monkeypatch.setattr(selection, "MAX_ENTRIES", 4)
    with pytest.raises(InputError, match=r"limit of 4 files and folders.*'data/' \(3\)"):
        selected(tmp_path)


def test_checking_inputs_imports_nothing_heavy():
    code = "import sys, skerry.inputs; print({'grpc', 'pathspec', 'tarfile'} & {*sys.modules})"

    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
