"""`${{ … }}`, overrides, and keeping sensitive values out of sight."""

import json
import shutil
import subprocess
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import Overrides, SpecError, format_gpu, read_text, redact, validate
from skerry_spec.references import resolve_secrets, secret_names
from tests.spec.samples import (
    CLOUD_FLEET,
    SERVICE,
    SSH_FLEET,
    TASK,
    private_key,
    problem_of,
    seeded,
    spec_of,
    warning_of,
)

templates = st.lists(st.sampled_from(["$", "{", "}", "${{", " secrets.a ", "}}", "x"])).map("".join)


def test_secrets_stay_references_until_they_are_resolved():
    spec = spec_of(
        TASK + "env:\n- B=${{ secrets.my-key }}/${{secrets.b}}\n- A=$${{ secrets.c }} a$$b\n"
        "registry_auth:\n  username: ${{ secrets.b }}\n  password: ${{ secrets.9_ }}"
    )
    assert secret_names(spec) == {"my-key": "env.B", "b": "env.B", "9_": "registry_auth.password"}
    secrets = {"my-key": "${{ secrets.b }}", "b": "$${{ \\1"}
    assert resolve_secrets(spec.env["B"], secrets) == "${{ secrets.b }}/$${{ \\1"
    assert resolve_secrets(spec.env["A"], {}) == "${{ secrets.c }} a$$b"


@seeded(100)
@given(templates, templates)
def test_values_from_the_environment_arrive_exactly(first, second):
    text = SERVICE + (
        "env: [A, B]\nregistry_auth:\n  username: u\n  password: p${{ env.A }}${{ env.B }}\n"
        "probes:\n- type: http\n  method: put\n  body: ${{ env.A }}"
    )
    spec = spec_of(text, {"A": first, "B": second})
    assert secret_names(spec) == {}
    assert resolve_secrets(spec.env["A"], {}) == spec.probes[0].body == first
    assert resolve_secrets(spec.registry_auth.password, {}) == f"p{first}{second}"


def test_a_secret_reaches_the_registry_login_through_env():
    text = "env:\n- A=${{ secrets.a }}\nregistry_auth:\n  username: u\n  password: x${{ env.A }}"
    assert resolve_secrets(spec_of(TASK + text).registry_auth.password, {"a": "1"}) == "x1"


def test_an_escape_in_a_command_is_final_text():
    assert spec_of("type: task\ncommands: echo '$${{ a.b }}'").commands == ["echo '${{ a.b }}'"]


@pytest.mark.parametrize(
    ("text", "field", "phrase"),
    [
        (
            "commands: a ${{ secrets.hf-key }}",
            "commands",
            "`HF_KEY=${{ secrets.hf-key }}` in `env`",
        ),
        ("commands: a ${{ env.B }}", "commands", "write `$B`"),
        ("commands:\n- a\n- b ${{ run.name }}", "commands[1]", "unknown reference"),
        ("commands: a ${{ run.args", "commands", "`$${{`"),
        ("env:\n  A: ${{ secret.a }}", "env.A", "`${{ secrets.NAME }}`"),
        ("env:\n  A: ${{ env.B }}", "env.A", "bare `NAME`"),
        ("registry_auth: {username: a, password: '${{ env.B }}'}", "registry_auth.password", "`B`"),
        ("probes: {type: http, url: '/${{ secrets.a }}'}", "probes[0].url", "not to a secret"),
        (
            "env: {A: '${{ secrets.a }}'}\nprobes: {type: http, url: '/${{ env.A }}'}",
            "probes[0].url",
            "even through `env`",
        ),
        pytest.param(
            f"env: {{A: {'x' * 100_000}}}\nprobes: {{type: http, url: '/{'${{env.A}}' * 50_000}'}}",
            "probes[0].url",
            "1 MiB",
            id="expansion",
        ),
    ],
)
def test_a_reference_that_cannot_be_expanded_is_refused(text, field, phrase):
    problem = problem_of(f"type: service\nimage: a\nport: 80\n{text}")
    assert problem.field == field
    assert phrase in problem.message


def test_a_typed_spec_has_its_references_checked():
    with pytest.raises(SpecError, match=r"env\.A: has a reference"):
        validate(RunSpec(type="RUN_TYPE_TASK", commands=["a"], env={"A": "${{ run.args }}"}))


@pytest.mark.parametrize(
    "value", ["$hunter2", "/a:${hunter2}", "$(hunter2)", "{{ secrets.hunter2 }}"]
)
def test_an_env_value_that_looks_like_a_reference_draws_a_warning(value):
    warning = warning_of(f"{TASK}env:\n- A={value}")
    assert (warning.field, warning.line) == ("env.A", 4)
    assert "hunter2" not in str(warning)


def test_other_env_values_draw_none():
    text = TASK + "env:\n- A=a$$b\n- B=5$\n- C=${{ secrets.c }}\n- D=$${{ d }}\n- E"
    assert read_text(text, "t.yml", {"E": "$HOME"})[0].warnings == ()


def overridden(text, environ=None, **flags):
    return read_text(text, "t.yml", environ, Overrides(**flags))


def test_flags_win_over_the_file():
    (document,) = overridden(
        TASK + "name: old\nenv: [A=1, B, D=4]\nresources: {gpu: 'A100:80GB:2', cpu: 2}",
        {"C": "${{"},
        name="New",
        gpu="h100",
        env=["A=x=y", "B=", "C"],
    )
    spec = document.spec
    assert (spec.name, format_gpu(spec.resources.gpu)) == ("new", "H100")
    assert spec.resources.cpu.count.min == 2
    assert spec.env == {"A": "x=y", "B": "", "C": "$${{", "D": "4"}
    assert str(document.locate("resources.gpu", "no")) == "--gpu: no"


def test_flags_change_a_fleet_only_in_a_file_with_no_run():
    fleet, task = overridden(f"{CLOUD_FLEET}---\n{TASK}", gpu="2", env=["A=1"])
    assert (fleet.spec, task.spec.env) == (spec_of(CLOUD_FLEET), {"A": "1"})
    assert overridden(CLOUD_FLEET, gpu="2")[0].spec.resources.gpu.count.min == 2


@pytest.mark.parametrize(
    ("text", "flags", "start"),
    [
        (TASK, {"name": "a b"}, "--name: `a b` is not a valid name"),
        (TASK, {"name": ""}, "--name: is empty"),
        (f"{TASK}---\n{TASK}", {"name": "ab"}, "--name: the file has 2 documents"),
        (f"{TASK}---\n{TASK}", {"gpu": "2:8"}, "--gpu: `2:8` has more than one count"),
        (SSH_FLEET + "  hosts: a", {"gpu": "2"}, "--gpu: is for a fleet of rented machines"),
        (TASK, {"env": ["sk-hunter2"]}, "-e: expected `NAME=value`"),
        (TASK, {"env": ["A"]}, "-e A: is not set in your environment"),
        (TASK, {"env": ["A=\udcff"]}, "-e A: is not UTF-8"),
        (f"{TASK}---\n{TASK}", {"env": ["A=${{ hunter2 }}"]}, "-e A: has a reference"),
        (TASK, {"args": ["a"]}, "-- ARGS: no command takes arguments"),
    ],
)
def test_a_problem_in_a_flag_names_it(text, flags, start):
    with pytest.raises(SpecError) as raised:
        overridden(text, {}, **flags)
    (problem,) = raised.value.problems
    assert str(problem).startswith(start)
    assert "hunter2" not in str(problem)


ARGS = ["a  b", "it's", '"q"', "$(touch made)", "`touch made`", "; touch made", "\\", "*", "", "\n"]
WORDS = "".join(f"<{arg}>" for arg in ARGS)
JOINED = " ".join(ARGS)
SHOW = r"printf \<%s\>"


def command_with(template, args):
    text = json.dumps({"type": "task", "commands": [template.replace("@", "${{ run.args }}")]})
    return overridden(text, args=args)[0].spec.commands[0]


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("template", "output"),
    [
        (f"{SHOW} @", WORDS),
        (f'{SHOW} "x @ y"', f"<x {JOINED} y>"),
        (f"{SHOW} 'x @ y'", f"<x {JOINED} y>"),
        (f"{SHOW} \"'@'\" '\"@\"'", f"<'{JOINED}'><\"{JOINED}\">"),
        (f'{SHOW} \\" a#b ${{#}} $((1)) @', f'<"><a#b><0><1>{WORDS}'),
        (f'{SHOW} "$({SHOW} @)"', f"<{WORDS}>"),
        (f'{SHOW} "$(echo ")")@"', f"<){JOINED}>"),
        (f"# it's\n{SHOW} \\\n  @", WORDS),
        (f"cat <<'END'\nit's\nEND\n{SHOW} @", f"it's\n{WORDS}"),
        (f"{SHOW} x@ 2>&1", f"<x{WORDS[1:]}"),
        (f"{SHOW} watch sh -c @", f"<watch><sh><-c>{WORDS}"),
        (f"{SHOW} @ | cat", WORDS),
        (f'true | true; ({SHOW} "@") && true', f"<{JOINED}>"),
        (f'set -- @; {SHOW} "$*" | cat', f"<{JOINED}>"),
        (f'sh -c "true"; case a in a) {SHOW} @;; esac', WORDS),
        (f"sh -c '{SHOW} \"$1\"' - @", "<a  b>"),
    ],
)
def test_arguments_stay_text(tmp_path, shell, template, output):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    command = [shell, "-c", command_with(template, ARGS)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "template",
    [
        "cat <<END\n@\nEND",
        "cat <<-'END'\n\t@\nEND",
        "cat <<\\END\n@\nEND",
        "echo `echo @`",
        "echo ${A:-@}",
        'echo "${A:-@}"',
        "echo $((@))",
        "echo $'@'",
        "[[ @ -eq 1 ]]",
        "a[@]=1",
        "echo \\@",
        "echo # @",
        'bash -c "echo @"',
        "python -c 'print(\"@\")'",
        "eval echo @",
        "ssh host echo @",
        'echo "$(case a in a) echo @;; esac)"',
        'bash -c \\\n  "echo @"',
        'bash -c -e "echo @"',
        'bash -c -- "echo @"',
        "bash -c 'echo '\"@\"",
        'bash -c "echo "@',
        'echo "echo @" | sh',
        'echo "echo @" 2>&1 |\n  unknown',
        'echo "echo @" > run.sh',
        '(echo "echo @") | sh',
        '{ echo "echo @"; } | sh',
        'for a in b; do echo "echo @"; done | sh',
        'f() { true; echo "echo @"; }; f | sh',
        'unknown "$(echo "echo @")"',
        'bash <<< "echo @"',
        'flock f --command "echo @"',
        'unknown "echo @"',
        "unknown --script=@",
        'printf "@" x',
        'if true; then exec > >(sh); fi; echo "echo @"',
        "bash -euo pipefail -c -- @",
        "srun /bin/bash -lc \\\n  @",
        "python3 -u -c @",
        "flock f --command @",
        "A=1 sudo -u me ssh host @",
        "if true; then watch @; fi",
        "bash <<< @",
        "echo @ | tee log | sh",
        'sh -c "$(echo @)"',
        "source <(echo @)",
    ],
)
def test_where_no_quoting_is_safe_only_plain_arguments_are_taken(template):
    assert command_with(template, ["--lr=0.1", "b"]) == template.replace("@", "--lr=0.1 b")
    with pytest.raises(SpecError, match="could be run as code"):
        command_with(template, ["$(touch made)"])


@pytest.mark.parametrize(
    "template",
    [
        "python train.py -c @",
        "python -m train -c @ 2>&1 | tee log",
        "bash train.sh -c @ > log",
        "flock f python train.py -c @",
        "echo watch @",
        "sudo python train.py eval @",
        "ssh host true && train @ # it's done",
        "@",
    ],
)
def test_a_reference_that_is_a_word_of_its_own_is_quoted(template):
    assert command_with(template, ["my config.yml"]) == template.replace("@", "'my config.yml'")


def test_an_argument_cannot_end_a_here_document():
    with pytest.raises(SpecError, match="could be run as code"):
        command_with("cat <<END\n@\nEND", ["END"])


def test_an_argument_is_not_expanded_again():
    assert command_with("echo @", ["${{ secrets.a }}"]) == "echo '${{ secrets.a }}'"


def test_redacting_empties_every_sensitive_value_in_a_copy():
    key = json.dumps(private_key("hunter2"))
    documents = read_text(
        SERVICE + "env: [A=hunter2]\nregistry_auth: {username: hunter2, password: hunter2}\n"
        "probes:\n- {type: http, url: '/a?k=hunter2', method: put, body: hunter2,\n"
        "   headers: [{name: Key, value: hunter2}]}\n"
        f"---\ntype: fleet\nenv: [A=hunter2]\nssh_config:\n  user: me\n  ssh_key: {key}\n"
        f"  hosts:\n  - hostname: a\n    ssh_key: {{public: shown, private: {key}}}\n"
        f"    proxy_jump: {{hostname: j, user: me, ssh_key: {key}}}",
        "t.yml",
        None,
    )
    service, fleet = (redact(document.spec) for document in documents)
    assert b"hunter2" not in service.SerializeToString() + fleet.SerializeToString()
    assert "hunter2" not in repr(documents)
    assert service.env == fleet.env == {"A": ""}
    assert (service.probes[0].url, service.probes[0].headers[0].name) == ("/a", "Key")
    assert fleet.ssh_config.hosts[0].ssh_key.public == "shown"
    assert documents[0].spec.env == {"A": "hunter2"}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@h.io/a@b", "https://h.io/a@b"),
        ("https://token@h.io/a?key=1", "https://h.io/a"),
        ("ssh://git:pass@h.io:22/a", "ssh://git@h.io:22/a"),
        ("ssh://git@h.io:22/a", "ssh://git@h.io:22/a"),
        ("git@h.io:a", "git@h.io:a"),
    ],
)
def test_redacting_removes_the_credentials_of_a_url(url, shown):
    assert redact(spec_of(f"{TASK}repos: {url}")).repos[0].url == shown


@pytest.mark.parametrize(
    "text",
    [
        SERVICE + "env:\n- A=${{ hunter2.x }}",
        SERVICE + "registry_auth: {username: a, password: x,hunter2}",
        SERVICE + "registry_auth: {username: a, password: {hunter2, hunter2}}",
        SERVICE + "registry_auth: {username: a, password: '${{ hunter2 }}'}",
        SERVICE + "registry_auth: me:hunter2",
        SERVICE + "repos: https://me:hunter2/x@h.io/a",
        SERVICE + "repos: ftp://me:hunter2@h.io/a",
        SERVICE + "probes: {type: http, headers: ['Key: hunter2']}",
        SERVICE + "probes: {type: http, headers: [{name: 'Key: hunter2'}]}",
        SERVICE + 'probes: {type: http, headers: [{name: Key, value: "hunter2\\n"}]}',
        SERVICE + "env: [A=hunter2]\nprobes: {type: http, url: '${{ env.A }}'}",
        SSH_FLEET + "  hosts: a\n  ssh_key: hunter2",
    ],
)
def test_no_problem_quotes_a_sensitive_value(text):
    with pytest.raises(SpecError) as raised:
        read_text(text, "t.yml", {})
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
