"""Files that would silently mean something else get their plain meaning, an error or a warning."""

import subprocess
from types import SimpleNamespace

import pytest

from skerry.fleets.v1.internal_pb2 import Grant
from skerry_agent import devices
from skerry_runs.launch import _own_variables
from skerry_spec import format_gpu, read_text
from skerry_spec.inputs import destination
from skerry_spec.variables import GPU_VARIABLES, OWN_VARIABLES
from tests.spec.samples import CLOUD_FLEET, TASK, problem_of, spec_of, warning_of

pytestmark = pytest.mark.usefixtures("either_parser")

COMMANDS = "type: task\ncommands:\n"


@pytest.mark.parametrize(
    ("entry", "output"),
    [
        ("- printf '<%s>' é \\\n    --lr \\ \n    1", "<é><--lr><1>"),
        ("- printf '<%s>' a\\ b\\\n    c", "<a b><c>"),
        ("- printf '<%s>' a,\\\n  b", "<a,b>"),
        ("- printf '<%s>' a\\\\\n  b", "<a\\><b>"),
        ("- 'printf \"<%s>\" a \\\n  b'", "<a><b>"),
        ("- >\n  printf '<%s>' a \\\n  b\n  c\n", "<a><b><c>"),
        ("- |\n  printf '<%s>' a \\ \t\n  b", "<a><b>"),
        ("- |\n  cat <<END\n  a\n  END \n", "a\n"),
        ("- printf '<%s>'\n    --note 'a: b'\n- echo", "<--note><a: b>"),
        ("- printf '<%s>'\n    -n a: b", "<-n><a:><b>"),
        ("- printf '<%s>' \"a\n    b: c\" 'd: e'\nname: ab", "<a b: c><d: e>"),
        ("- printf '<%s>' \\\n    a: b", "<a:><b>"),
        ("- printf '<%s>' 'a' # it's a comment", "<a>"),
    ],
)
def test_a_command_over_several_lines_means_what_it_does_in_a_shell(entry, output):
    command = spec_of(COMMANDS + entry).commands[0]
    assert subprocess.check_output(["sh", "-c", command], text=True) == output


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (COMMANDS + '- echo "Step #1 of 2"', "commands[0]"),
        (COMMANDS + "- echo é: 'Step #1'", "commands[0]"),
        ('type: task\n\ncommands: [echo "a, b"]', "commands[0]"),
        (TASK + 'env: [A="x #1"\n ]', "env[0]"),
        (TASK + 'env: {A: say "x #1"\n }', "env.A"),
    ],
)
def test_a_value_that_yaml_cuts_inside_its_quotes_is_refused(text, field):
    problem = problem_of(text)
    assert (problem.line, problem.field) == (3, field)
    assert "cut short" in problem.message


@pytest.mark.parametrize(
    ("text", "field", "phrase"),
    [
        (COMMANDS + "- echo “a b”", "commands[0]", "curly quotes"),
        (TASK + "env: [A=\u2018x\u2019]", "env[0]", "curly quotes"),
        (TASK + "env: [SKERRY_RUN_NAME=x]", "env.SKERRY_RUN_NAME", "sets this"),
        (TASK + "env: {CUDA_VISIBLE_DEVICES: 0}", "env.CUDA_VISIBLE_DEVICES", "`resources.gpu`"),
        (TASK + "resources: {memory: 16384}", "resources.memory", "16TB; did you mean `16384MB`"),
        (TASK + "resources: {memory: {min: 2048}}", "resources.memory.min", "`2048MB`"),
        (TASK + "files: ['a:data', 'b:./data']", "files[1]", "same destination as `files[0]`"),
        (TASK + "files: ['x/a:data/', 'b:data/a']", "files[1]", "same destination"),
    ],
)
def test_a_likely_mistake_draws_a_warning(text, field, phrase):
    warning = warning_of(text)
    assert (warning.line, warning.field) == (3, field)
    assert phrase in warning.message


@pytest.mark.parametrize(
    "text",
    [
        COMMANDS + '- echo "“a”" it\u2019s',
        TASK + "env:\n- 'A=“x”'\n- B=it's # Bob's\n- SKERRY_TOKEN=t",
        TASK + "resources: {memory: 2TB, disk: {size: 2000}}",
        TASK + "files: ['a.yml:data/', 'u.yml:data/', 'a:.', 'b:.']",
        TASK + "env: {A: , B: ~}",
    ],
)
def test_what_is_plainly_meant_draws_none(text):
    assert read_text(text, "t.yml", {})[0].warnings == ()


def test_the_variables_that_draw_a_warning_are_those_that_a_job_gets():
    numbered = SimpleNamespace(name="a", id="b", node=0, replica=0, number=1)
    task = SimpleNamespace(run=numbered, job=numbered, attempt=numbered)
    assert _own_variables(task, Grant(), ()).keys() == OWN_VARIABLES
    assert (devices.visibility([]) | devices.nvidia_visibility([])).keys() <= GPU_VARIABLES


@pytest.mark.parametrize(
    ("entry", "path"),
    [("a:data/", "data/"), ("a:data/.", "data/"), ("a:/srv/x/", "x/"), ("a:./", "."), ("a/", "a")],
)
def test_a_files_destination_keeps_its_closing_slash(entry, path):
    spec = spec_of(f"{TASK}working_dir: /srv\nfiles: {entry}")
    assert destination(spec, spec.files[0]) == path


@pytest.mark.parametrize("document", [TASK, CLOUD_FLEET])
def test_a_name_is_used_once_in_a_file(document):
    problem = problem_of(f"{document}name: same\n---\n{document}name: Same")
    assert (problem.line, problem.field) == (7, "name")
    assert "on line 3" in problem.message


def test_a_run_and_a_fleet_may_share_a_name():
    text = f"{TASK}name: same\n---\n{CLOUD_FLEET}name: same\n---\n{TASK}---\n{TASK}"
    assert len(read_text(text, "t.yml", {})) == 4


@pytest.mark.parametrize(
    ("gpu", "phrase"),
    [
        ("3090,4090", "`RTX3090,RTX4090`"),
        ("[A100, 4090]", "`A100,RTX4090`"),
        ("2x4090", "`RTX4090:2`"),
        ("4090 x 2", "`RTX4090:2`"),
        ("[A100, 80GB]", "only names"),
        ("[]", "only names"),
    ],
)
def test_a_near_miss_of_a_gpu_gets_its_form(gpu, phrase):
    assert phrase in problem_of(f"{TASK}resources:\n  gpu: {gpu}").message


def test_gpu_may_be_a_list_of_models():
    assert format_gpu(spec_of(TASK + "resources: {gpu: [a100, H100]}").resources.gpu) == "A100,H100"


def test_a_holder_of_anchors_is_ignored_at_the_top_only():
    assert spec_of("x-common: &c\n  commands: [echo hi]\ntype: task\n<<: *c") == spec_of(TASK)
    assert problem_of(TASK + "resources: {x-a: 1}").field == "resources.x-a"


@pytest.mark.parametrize(("env", "field"), [("{A: x,TAIL}", "env"), ("[A=x,TAIL]", "env[1]")])
def test_the_tail_of_a_value_cut_at_a_comma_is_refused_and_not_shown(env, field):
    problem = problem_of(f"{TASK}env: {env}", {})
    assert (problem.line, problem.field) == (3, field)
    assert "TAIL" not in str(problem)
