"""A bad file gets its place, its cause and a remedy."""

import traceback

import pytest

from skerry_spec import Problem, SpecError, read_text
from skerry_spec.nodes import MAX_DEPTH, MAX_NODES, compose
from skerry_spec.problems import MAX_PROBLEMS
from tests.spec.samples import TASK, problem_of, problems_of, spec_of

pytestmark = pytest.mark.usefixtures("either_parser")


def test_a_problem_prints_the_parts_that_it_has():
    assert str(Problem("resources.cpu", "no", "hello.yml", 3)) == "hello.yml:3: resources.cpu: no"
    assert str(Problem("", "no", "hello.yml")) == "hello.yml: no"
    assert str(Problem("name", "no", line=2)) == "line 2: name: no"
    assert str(SpecError([Problem("a", "no"), Problem("b", "nor")])) == "a: no\nb: nor"


@pytest.mark.parametrize(
    ("rest", "line", "field", "phrase"),
    [
        ("nmae: x", 3, "nmae", "did you mean `name`?"),
        ("Max-Duration: 1", 3, "Max-Duration", "did you mean `max_duration`?"),
        ("timeout: 1", 3, "timeout", "did you mean `max_duration`?"),
        ("resources:\n  mem: 1", 4, "resources.mem", "did you mean `memory`?"),
        ("zebra: 1", 3, "zebra", "docs/configuration.md"),
        ("resources:\n  zebra: 1", 4, "resources.zebra", "the keys here are `cpu`, `memory`"),
        ("cpu: 2", 3, "cpu", "`cpu` belongs under `resources`"),
        ("resources:\n  name: x", 4, "resources.name", "belongs at the top level"),
        ("imgae: python", 3, "imgae", "did you mean `image`?"),
        ("gpu: 1", 3, "gpu", "`gpu` belongs under `resources`"),
        ("commands: x", 3, "commands", "repeated, first on line 2"),
        ("name: my_run", 3, "name", "such as `my-run`"),
        ("name: [a]", 3, "name", "not a list"),
        ("working_dir: ~/src", 3, "working_dir", "not an absolute path"),
        ('working_dir: "/a\\0"', 3, "working_dir", "NUL"),
        ("resources: 4", 3, "resources", "the keys here are `cpu`, `memory`"),
        ("resources:\n  cpu: 8..2", 4, "resources.cpu", "the minimum, 8, is above the maximum, 2"),
        ("resources:\n  cpu: 0", 4, "resources.cpu", "at least 0.001"),
        ("resources:\n  cpu: -1", 4, "resources.cpu", "negative"),
        ("resources:\n  cpu: ..", 4, "resources.cpu", "not a range"),
        ("resources:\n  cpu: 1...2", 4, "resources.cpu", "not a range"),
        ("resources:\n  cpu: 2-8", 4, "resources.cpu", "`2..8`"),
        ("resources:\n  cpu: 2:8", 4, "resources.cpu", "`2..8`"),
        ("resources:\n  cpu: two", 4, "resources.cpu", "neither a number of cores"),
        ("resources:\n  cpu:\n    arch: mips", 5, "resources.cpu.arch", "`x86`, `arm`"),
        ("resources:\n  cpu:\n    count: 0", 5, "resources.cpu.count", "at least"),
        ("resources:\n  cpu:\n    min: 0", 4, "resources.cpu", "at least"),
        ("resources:\n  memory: 2048..1024MB", 4, "resources.memory", "above the maximum"),
        ("resources:\n  memory:\n    min: lots", 5, "resources.memory.min", "not a size"),
        ("resources:\n  memory: 17179869184", 4, "resources.memory", "at most 1024TB"),
        ("max_duration: 0", 3, "max_duration", "`off`"),
        ("max_duration: 1:30", 3, "max_duration", "not a duration"),
        ("max_duration: 99999999w", 3, "max_duration", "at most 3650d"),
        ("max_duration: {seconds: 1}", 3, "max_duration", "not a mapping"),
        ("env:\n  - A=1\n  - A=2", 5, "env.A", "repeated, first on line 4"),
        ("env:\n  A: 1\n  A: 2", 5, "env.A", "repeated, first on line 4"),
        ("env:\n  - A=1\n  - MY-KEY=2", 5, "env.MY-KEY", "not a valid variable name"),
        ("env:\n  - =2", 4, 'env.""', "not a valid variable name"),
        ("env:\n  - ABSENT", 4, "env.ABSENT", "not set in your environment"),
        ("env:\n  - BINARY", 4, "env.BINARY", "not UTF-8"),
        ("env:\n  A: [0, 1]", 4, "env.A", "single quotes"),
        ("env:\n  A=1\n  B=2", 3, "env", "start each item with `- `"),
        ("env: |\n  A=1\n  B=2", 3, "env", "start each `NAME=value` with `- `"),
        ("env:\n  A: &x", 4, "env.A", "YAML anchor"),
        ("env:\n  A: *x", 4, "env.A", "YAML alias"),
        ("env:\n  A: {{ x }}", 4, "env.A", "single quotes"),
        ("env: &x\n  <<: *x", 4, "env", "no earlier anchor"),
        ("env:\n  <<: 1", 4, "env", "merges mappings"),
        ("name: “hello”", 3, "name", "curly quotes"),
        ("env:\n  A: \u2018x\u2019", 4, "env.A", "curly quotes"),
        ("env:\n  A: “x: y”", 4, "env.A", "curly quotes"),
        ("resources:\n\tcpu: 1", 4, "", "indent with spaces"),
        ("resources:\n  cpu: 1\n\tmemory: 1", 5, "", "indent with spaces"),
        ("resources:\n\u00a0\u00a0cpu: 1", 4, "", "non-breaking"),
        ("name: 'x\nenv: []\n", 3, "", "never closed"),
        ("env: [A=1\nname: x\n", 3, "", "close it"),
        ("name:x\nenv: []", 3, "", "a space after the `:`"),
        ("name: x\n  env: []", 4, "", "indented"),
        ('working_dir: "C:\\dir"', 3, "", "use single quotes"),
        ('name: "\\ud800"', 3, "", "escape"),
        ('name: "\\UFFFFFFFF"', 3, "", "escape"),
        ("name: \x1b[31m", 3, "", "control character"),
        ("name: \ud800", 3, "", "not valid Unicode"),
        ("<<<<<<< HEAD\nname: x", 3, "", "merge conflict"),
    ],
)
def test_one_mistake_is_one_located_problem(rest, line, field, phrase):
    problem = problem_of(TASK + rest, {"BINARY": "\udcff"})
    assert (problem.source, problem.line, problem.field) == ("t.yml", line, field)
    assert phrase in problem.message


@pytest.mark.parametrize(
    ("text", "line", "field", "phrase"),
    [
        ("# hi\ncommands: a", 2, "type", "add `type: task`"),
        ("type: taks\ncommands: a", 1, "type", "did you mean `task`?"),
        ("type: Gateway\ndomain: x", 1, "type", "does not support dstack's type `gateway`"),
        ("type: task", 1, "commands", "needs a command"),
        ("type: task\ncommands: []", 2, "commands", "needs a command"),
        ("type: task\ncommand: a", 2, "command", "did you mean `commands`?"),
        ("type: task\ncommands:\n  - a\n  -\n", 4, "commands[1]", "blank"),
        ("type: task\ncommands:\n  - [ -f x ]", 3, "commands[0]", "single quotes"),
        ("type: task\ncommands:\n  - ! grep x", 3, "commands[0]", "YAML tag"),
        ("type: task\ncommands:\n  - setup:\n    - a", 3, "commands[0]", "not a mapping"),
        ("type: task\ncommands:\n  - “echo hi”", 3, "commands[0]", "curly quotes"),
        ('type: task\ncommands:\n  - "$PY" x.py', 3, "", "single quotes"),
        ("type: task\ncommands:\n  echo a\n  echo b", 2, "commands", "start each item"),
        ("type: task\ncommands:\n  - echo a\n    name: x", 4, "", "indented"),
        ("type:\u00a0task\ncommands: a", 1, "", "non-breaking"),
        ("```yaml\ntype: task", 1, "", "code fence"),
        ("# hi\n%TAG !a! b\n---\ntype: task", 2, "", "remove the `%TAG` line"),
        ("- type: task", 1, "", "expected `key: value` lines"),
        ("just some prose", 1, "", "expected `key: value` lines"),
    ],
)
def test_a_mistake_in_the_type_or_commands_is_one_located_problem(text, line, field, phrase):
    problem = problem_of(text)
    assert (problem.line, problem.field) == (line, field)
    assert phrase in problem.message


def test_all_of_a_files_problems_come_at_once_in_order():
    text = (
        "type: task\nname: x\nname: y\ncommands:\n  - [a]\n  - ' '\n"
        "---\n"
        f"{TASK}cpu: 1\nresources:\n  cpu: 8..2\n  memory: much\n"
    )
    assert [(problem.line, problem.field) for problem in problems_of(text)] == [
        (2, "name"),
        (3, "name"),
        (5, "commands[0]"),
        (6, "commands[1]"),
        (10, "cpu"),
        (12, "resources.cpu"),
        (13, "resources.memory"),
    ]


def test_the_number_of_problems_is_bounded():
    problems = problems_of(TASK + "".join(f"key{n}: 1\n" for n in range(200)))
    assert len(problems) == MAX_PROBLEMS + 1
    assert "more than" in problems[-1].message


def test_the_server_never_reads_its_own_environment(monkeypatch):
    monkeypatch.setenv("TOKEN", "the server's")
    assert "server cannot see" in problem_of(TASK + "env: [TOKEN]", None).message


def test_curly_quotes_that_are_meant_are_kept():
    spec = spec_of(TASK + "env:\n  A: '“x”'\n  B: “Yes,” she said")
    assert spec.env == {"A": "“x”", "B": "“Yes,” she said"}


def test_users_text_is_shortened_and_escaped():
    nasty = '"\\e[2J\\n\\u202e' + "x" * 500 + '"'
    with pytest.raises(SpecError) as raised:
        read_text(f"{TASK}name: {nasty}\n{nasty}: 1\nmax_duration: {nasty}", "\x1b.yml", None)
    assert len(raised.value.problems) == 3
    for line in map(str, raised.value.problems):
        assert line.isprintable()
        assert len(line) < 250


@pytest.mark.parametrize(
    "entry",
    [
        "A: 'hunter2",
        'A: "hunter2\\q"',
        "A: *hunter2",
        "A: &hunter2",
        "A: !hunter2",
        "A: !hunter2!x y",
        "A: @hunter2",
        "A: hunter2: x",
        "A: “hunter2”",
        "A: [hunter2]",
        "A: {hunter2, hunter2}",
        'A: "hunter2\\0"',
        "A=hunter2: x",
        "A:hunter2: x",
        "- A hunter2",
        "- A:hunter2",
        "- A hunter2==",
        "- sk-hunter2",
        "- 1A=hunter2",
        "- A=hunter2\n  - A=hunter2",
        "- A=1\nB=hunter2: x",
    ],
)
def test_an_env_value_is_never_shown_not_even_in_a_traceback(entry):
    with pytest.raises(SpecError) as raised:
        read_text(f"{TASK}env:\n  {entry}\n", "t.yml", {})
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_nesting_is_allowed_up_to_the_limit():
    assert len(compose("[" * MAX_DEPTH + "]" * MAX_DEPTH, "t.yml")) == 1
    with pytest.raises(SpecError, match="nested"):
        compose("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "t.yml")


def doubling(first: str, copy: str, times: int) -> str:
    lines = (f"k{n + 1}: &a{n + 1} {copy.replace('*', f'*a{n}')}\n" for n in range(times))
    return f"k0: &a0 {first}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        pytest.param("[" * 500_000, "nested", id="brackets"),
        pytest.param("- " * 500_000, "nested", id="dashes"),
        pytest.param(doubling("x", "[*]", 100), "nested", id="depth by aliases"),
        pytest.param(doubling("x", "[*, *]", 30), "keys and values", id="aliases"),
        pytest.param(doubling("{a: b}", "{<<: [*, *]}", 15), "keys and values", id="merges"),
        pytest.param(doubling("x" * 10_000, "[*, *]", 10), "4 MiB", id="long aliases"),
        pytest.param("- a\n" * MAX_NODES, "keys and values", id="many items"),
    ],
)
def test_a_file_past_a_limit_is_refused(text, phrase):
    assert phrase in problem_of(text).message
