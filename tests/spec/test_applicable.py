"""What `apply` takes of the valid specs, and where a job's inputs go."""

import pytest

from skerry_spec import check_applicable
from skerry_spec.inputs import destination
from tests.spec.samples import CLOUD_FLEET, DEV, FULL, SERVICE, TASK, spec_of


@pytest.mark.parametrize(
    "text",
    [
        FULL,
        TASK + "files: [a, ../b:b]\nrepos: ..",
        TASK + "nodes: 1\nretry: false\nprivileged: false\nspot_policy: on-demand\npriority: 0",
        TASK + "resources: {gpu: 0}\nports: []\nstartup_order: any\nstop_criteria: all-done",
        TASK + "resources: {gpu: 0..}\nshell: bash\ncreation_policy: reuse-or-create",
    ],
)
def test_a_plain_task_and_values_that_ask_for_nothing_pass(text):
    assert check_applicable(spec_of(text)) == []


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        *((text, ["type"]) for text in (SERVICE, DEV, CLOUD_FLEET)),
        (TASK + "image: a\nmax_price: 1\nretry: true", ["image", "max_price", "retry"]),
        (TASK + "spot_policy: spot\nnodes: 2", ["spot_policy", "nodes"]),
        (TASK + "resources: {gpu: A100, shm_size: 1}", ["resources.gpu", "resources.shm_size"]),
    ],
)
def test_the_rest_is_refused_by_name(text, fields):
    problems = check_applicable(spec_of(text))
    assert [problem.field for problem in problems] == fields
    assert all(f"`{problem.field.split('.')[-1]}" in problem.message for problem in problems)


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("repos: ../x", "."),
        ("repos: .:/srv/job/", "."),
        ("repos: .:a//b/../c/", "a/c"),
        ("files: ./a/b", "a/b"),
        ("files: a://srv/job/b", "b"),
        ("files: a:./~b", "~b"),
        ("files: a:..b", "..b"),
    ],
)
def test_a_destination_is_relative_to_the_working_directory(text, path):
    spec = spec_of(f"{TASK}working_dir: /srv/job\n{text}")
    assert destination(spec, [*spec.files, *spec.repos][0]) == path
    assert check_applicable(spec) == []


@pytest.mark.parametrize("folder", ["", "working_dir: /srv/job\n"])
@pytest.mark.parametrize(
    "text",
    [
        *(f"files: {entry}" for entry in ("../a", "~/a", "/etc/a", "a:b/../..", "a:/srv/jobs")),
        "repos: .:/srv/job/../a",
    ],
)
def test_a_destination_outside_the_jobs_folder_is_refused(folder, text):
    (problem,) = check_applicable(spec_of(TASK + folder + text))
    assert problem.field == f"{text[:5]}[0]"
    assert "give a relative `path`" in problem.message
