import os
import random
import subprocess

import pytest

from tests.api.trees import git, sent, write


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("*.log\n!keep.log", {"a.log", "sub/b.log"}),
        ("/a.log\n/b.log", {"a.log"}),
        ("data/", {"data/x"}),
        ("data\n!data/x", {"data/x", "sub/data"}),
        ("sub/**\n!sub/b.log", {"sub/data"}),
        ("*\n!*/\n!*.log", {"data/x", "sub/data", ".skerryignore"}),
        ("# a.log\n\n[[:lower:]].log  \n[", {"a.log", "sub/b.log"}),
    ],
)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["plain", "bom-crlf", "utf-16"],
)
def test_rules_mean_the_same_however_they_are_saved(tmp_path, rules, left_out, save):
    files = {"a.log", "keep.log", "sub/b.log", "sub/data", "data/x", ".skerryignore"}
    write(tmp_path, dict.fromkeys(files, ""))
    (tmp_path / ".skerryignore").write_bytes(save(rules))

    assert sent(tmp_path) == files - left_out


def test_random_rules_select_what_git_selects(tmp_path):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/", "é/"]
    names = ["x", "x.py", "ab", "1", "#x", "!x", "x ", "]", "-", "à", "*", "a\nb", "[", "\\"]
    words = ["a", "b", "x", "*", "*", "**/", "/**", "/", "?", ".py", "#", "!", "é", "à", " ", "\\ "]
    words += ["[a-b]", "[!a]", "[^x]", "[[:digit:]]", "[]]", "[a\\]]", "[", "\\*", "\\"]
    write(tmp_path, {folder + name: "" for folder in folders for name in names})
    git(tmp_path, "init", "-q")
    chance = random.Random(1)

    def rule():
        return chance.choice(["", "", "!"]) + "".join(chance.choices(words, k=chance.randint(1, 3)))

    for _ in range(150):
        rules = {f"{f}.gitignore": f"{rule()}\n{rule()}\n{rule()}" for f in ("", "a/", "a/b/")}
        write(tmp_path, rules)
        listing = subprocess.check_output(
            ["git", "ls-files", "-zo", "--exclude-standard"], cwd=tmp_path
        )
        assert sent(tmp_path) == set(os.fsdecode(listing).split("\0")[:-1]), rules


def test_skerryignore_overrules_gitignore(tmp_path):
    rules = {".gitignore": "*.bin", ".skerryignore": "!model.bin\nnotes\n.*ignore"}
    write(tmp_path, {**rules, "sub/.gitignore": "!notes", "sub/notes": ""})
    write(tmp_path, {"sub/model.bin": "", "sub/other.bin": ""})

    assert sent(tmp_path) == {"sub/model.bin"}


def test_the_rules_of_parents_count_up_to_the_repositorys_top(tmp_path):
    write(tmp_path, {".gitignore": "a", "top/.gitignore": "/x/y/b", "top/x/.skerryignore": "c"})
    write(tmp_path / "top/x/y", dict.fromkeys("abc", ""))
    git(tmp_path / "top", "init", "-q")

    assert sent(tmp_path / "top/x/y") == {"a"}
    assert sent(tmp_path, "top/x/y") == {"a"}


def test_outside_a_repository_they_count_up_to_the_base(tmp_path):
    write(tmp_path, {".gitignore": "a", "base/.skerryignore": "b", "base/x/a": "", "base/x/b": ""})

    assert sent(tmp_path / "base", "x") == {"a"}


@pytest.mark.parametrize("rule", ["data", "/data/set/", "data/*", "data/**", "data/set/*", "*"])
def test_a_named_path_is_sent_though_a_parent_ignores_it(tmp_path, rule):
    write(tmp_path, {".gitignore": f"{rule}\n*.pyc", "data/set/x/a": "", "data/set/b.pyc": ""})

    assert sent(tmp_path, "data/set") == {"x/a"}
    assert sent(tmp_path, "data/set/b.pyc") == {""}


def test_a_parents_list_of_what_to_keep_holds_in_a_named_folder(tmp_path):
    write(tmp_path, {".gitignore": "*\n!*/\n!*.py", "src/a.py": "", "src/key": ""})

    assert sent(tmp_path, "src") == {"a.py"}
