"""Each way to write a value gives the value that it means."""

import pytest

from skerry.common.v1.resources_pb2 import Cpu, SizeRange
from skerry.runs.v1.runs_pb2 import ListRunsRequest
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import SpecError, read_text
from skerry_spec.nodes import compose
from skerry_spec.problems import Report
from skerry_spec.reader import DocumentReader
from tests.spec.samples import FULL, FULL_SPEC, TASK, spec_of

pytestmark = pytest.mark.usefixtures("either_parser")

ARM, X86 = "CPU_ARCH_ARM", "CPU_ARCH_X86"


def test_every_field_is_read():
    assert spec_of(FULL) == FULL_SPEC


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "name:\nenv:\nworking_dir:\nresources:\nmax_duration:\nstop_duration:",
        "name: null\nenv: []\nresources: {cpu: ~, memory: {}}",
        "max_duration: true\nstop_duration: TRUE",
    ],
)
def test_defaults_are_not_written_into_the_spec(rest):
    assert spec_of(TASK + rest) == RunSpec(type="RUN_TYPE_TASK", commands=["echo hi"])


def test_letter_case_does_not_matter_in_the_name_or_the_type():
    spec = spec_of("type: TASK\nname: My-Run\ncommands: Echo")
    assert spec == RunSpec(type="RUN_TYPE_TASK", name="my-run", commands=["Echo"])


@pytest.mark.parametrize(
    ("text", "cpu"),
    [
        ("4", Cpu(count={"min": 4, "max": 4})),
        ("'4'", Cpu(count={"min": 4, "max": 4})),
        ("010", Cpu(count={"min": 10, "max": 10})),
        ("0.5", Cpu(count={"min": 0.5, "max": 0.5})),
        ("2..8", Cpu(count={"min": 2, "max": 8})),
        ("0.5 .. 1.5", Cpu(count={"min": 0.5, "max": 1.5})),
        ("2..", Cpu(count={"min": 2})),
        ("..8", Cpu(count={"max": 8})),
        ("{min: 2, max: 8}", Cpu(count={"min": 2, "max": 8})),
        ("arm", Cpu(arch=ARM)),
        ("arm:8", Cpu(arch=ARM, count={"min": 8, "max": 8})),
        ("2..:X86", Cpu(arch=X86, count={"min": 2})),
        ("x86_64:..4", Cpu(arch=X86, count={"max": 4})),
        ("{arch: Arm64, count: 2..}", Cpu(arch=ARM, count={"min": 2})),
        ("{count: {min: 1, max: 2}}", Cpu(count={"min": 1, "max": 2})),
    ],
)
def test_cpu(text, cpu):
    assert spec_of(f"{TASK}resources:\n  cpu: {text}").resources.cpu == cpu


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        *((text, 16, 16) for text in ("16", "16GB", "16G", "16Gi")),
        ("1.5 gb", 1.5, 1.5),
        ("8GB..", 8, None),
        ("..512MB", None, 0.5),
        ("8..80GB", 8, 80),
        ("512..1024MB", 0.5, 1),
        ("512 .. 1024 mb", 0.5, 1),
        ("512MB..2", 0.5, 2),
        ("1..2TB", 1024, 2048),
        ("64..1TB", 64, 1024),
        ("{min: 512MB, max: 2}", 0.5, 2),
        ("{max: 1TB}", None, 1024),
    ],
)
def test_memory(text, low, high):
    memory = spec_of(f"{TASK}resources:\n  memory: {text}").resources.memory
    assert memory == SizeRange(min_gb=low, max_gb=high)


@pytest.mark.parametrize("key", ["max_duration", "stop_duration"])
@pytest.mark.parametrize(
    ("text", "milliseconds"),
    [
        ("90", 90_000),
        ("1h30m", 5_400_000),
        ("1.5h", 5_400_000),
        ("2H", 7_200_000),
        ("3d", 259_200_000),
        ("500ms", 500),
        *((text, -1000) for text in ("off", "OFF", "false", "-1s")),
    ],
)
def test_durations(key, text, milliseconds):
    assert getattr(spec_of(f"{TASK}{key}: {text}"), key).ToMilliseconds() == milliseconds


def test_a_stop_duration_of_zero_differs_from_none():
    spec = spec_of(TASK + "stop_duration: 0")
    assert spec.HasField("stop_duration")
    assert spec.stop_duration.ToNanoseconds() == 0


@pytest.mark.parametrize("layout", ["\n  - {}\n", "\n- {}  # note: x\n", " {}\n"])
@pytest.mark.parametrize(
    "command",
    [
        "true",
        "1",
        "1.10",
        "echo a: b",
        "echo Done:",
        "echo a:    b",
        'echo "loss: 1"',
        'curl -H "Accept: x" -H "Range: y" http://localhost:80/',
        'echo a: "b" c',
        "echo files: *",
        "echo list: [1, 2] &",
        "python -c \"print({'a': 1, 'b': 2})\"",
        "echo état: 🙂 \ue000",
        "echo “quoted”",
        "echo a$$b $(date) \\n",
    ],
)
def test_a_command_arrives_as_typed(layout, command):
    spec = spec_of(f"type: task\ncommands:{layout.format(command)}name: after")
    assert (spec.commands, spec.name) == ([command], "after")


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("[echo a: b, true]", ["echo a: b", "true"]),
        ("\n  - echo a: b\n    and more", ["echo a: b and more"]),
        ("\n  - &twice echo a: b\n  - *twice", ["echo a: b"] * 2),
        ('\n  - "a: \\ue000"', ["a: \ue000"]),
        ("|\n  echo a: b\n  echo c\n", ["echo a: b\necho c\n"]),
        ("\n  - |\n    commands:\n    - a: b\n", ["commands:\n- a: b\n"]),
        ("\n  - >-\n    echo a:\n    b\n", ["echo a: b"]),
    ],
)
def test_colons_survive_every_scalar_style(text, commands):
    assert spec_of(f"type: task\ncommands: {text}").commands == commands


@pytest.mark.parametrize(
    "text",
    [
        '{"type": "task", "name": "hi", "commands": ["echo"]}',
        "{type: task,\n commands: echo, name: hi}",
    ],
)
def test_a_document_in_braces_is_read(text):
    assert spec_of(text) == RunSpec(type="RUN_TYPE_TASK", name="hi", commands=["echo"])


@pytest.mark.parametrize("layout", ["\n  A: {}", "\n  - A={}", "\n  - A: {}", " A={}"])
@pytest.mark.parametrize(
    "value",
    ["1.10", "010", "no", "a$$b", "", "null", "~", "80:22", "1e3", "2024-01-02", "a=b", "$HOME"],
)
def test_an_env_value_arrives_as_typed(layout, value):
    assert spec_of(f"{TASK}env:{layout.format(value)}").env == {"A": value}


def test_an_env_entry_may_contain_a_colon():
    assert spec_of(TASK + "env:\n  - A=x: y: z\n  - NO=1").env == {"A": "x: y: z", "NO": "1"}


def test_a_bare_env_name_is_copied_from_the_given_environment():
    environ = {"TOKEN": "s3", "EMPTY": "", "OTHER": "x"}
    assert spec_of(TASK + "env: [TOKEN, EMPTY]", environ).env == {"TOKEN": "s3", "EMPTY": ""}


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    spec = spec_of(
        "<<: &base {type: task, commands: a, name: base}\n"
        "name: own\n"
        "env:\n"
        "  A: &rate 1.10\n"
        "  <<: [{A: x, B: *rate}, {B: y, C: z}]\n"
    )
    env = {"A": "1.10", "B": "1.10", "C": "z"}
    assert spec == RunSpec(type="RUN_TYPE_TASK", name="own", commands=["a"], env=env)


def test_documents_come_in_order_and_empty_ones_are_skipped():
    text = f"---\n{TASK}name: one\n---\n# nothing\n---\n{TASK}name: two\n---\n"
    assert [each.spec.name for each in read_text(text, "t.yml", None)] == ["one", "two"]


def test_any_message_can_be_read_by_its_descriptor():
    def read(text):
        request, report = ListRunsRequest(), Report()
        DocumentReader(request, report, None).read(compose(text, "t.yml")[0])
        report.raise_if_any()
        return request

    assert read("project: no\nactive_only: yes\npage_size: 010") == ListRunsRequest(
        project="no", active_only=True, page_size=10
    )
    with pytest.raises(SpecError, match=r"(?s)neither true nor false.*not a whole number"):
        read("active_only: 2\npage_size: 1.5")
