"""What `apply` takes of the valid specs, and where a job's inputs go."""

import pytest

from skerry_spec import check_applicable
from skerry_spec.inputs import destination, stays_in_job_folder
from tests.spec.samples import CLOUD_FLEET, FULL, SERVICE, TASK, spec_of

SSH_FLEET = "type: fleet\nprice: 2\nssh_config: {user: me, identity_file: key, hosts: [a]}\n"
RENTAL = """
backends: [lab]
regions: [north]
availability_zones: [north-a]
instance_types: [large]
spot_policy: spot
max_price: 2.50
idle_duration: 1m
tags: {team: a}
"""


@pytest.mark.parametrize(
    "text",
    [
        FULL,
        SERVICE,
        SSH_FLEET,
        CLOUD_FLEET,
        CLOUD_FLEET + RENTAL,
        TASK + RENTAL + "creation_policy: reuse\npriority: 7",
        "type: dev-environment\nide: vscode\nimage: a\nresources: {gpu: A100, shm_size: 1}",
        TASK + "files: [a, ../b:b]\nrepos: ..",
        TASK + "nodes: 1\nretry: false\nprivileged: false\nspot_policy: on-demand\npriority: 0",
        TASK + "resources: {gpu: 0}\nports: []\nstartup_order: any\nstop_criteria: all-done",
        TASK + "resources: {gpu: 0..}\nshell: bash\ncreation_policy: reuse-or-create",
    ],
)
def test_what_is_built_and_values_that_ask_for_nothing_pass(text):
    assert check_applicable(spec_of(text)) == []


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (SERVICE + "schedule: {cron: '@daily'}", ["schedule"]),
        (CLOUD_FLEET + "retry: true", ["retry"]),
        (TASK + "single_branch: true", ["single_branch"]),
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
    assert stays_in_job_folder(spec, [*spec.files, *spec.repos][0])


@pytest.mark.parametrize("folder", ["", "working_dir: /srv/job\n"])
@pytest.mark.parametrize(
    "text",
    [
        *(f"files: {entry}" for entry in ("../a", "~/a", "/etc/a", "a:b/../..", "a:/srv/jobs")),
        "repos: .:/srv/job/../a",
    ],
)
def test_a_destination_outside_the_jobs_folder_is_known_for_one(folder, text):
    spec = spec_of(TASK + folder + text)
    assert not stays_in_job_folder(spec, [*spec.files, *spec.repos][0])


def test_a_fleet_cannot_refer_to_a_secret():
    (problem,) = check_applicable(spec_of(SSH_FLEET + "env: ['A=${{ secrets.x }}']"))
    assert problem.field == "env.A"
