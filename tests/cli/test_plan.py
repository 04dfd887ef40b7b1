"""`plan`, `explain` and `offers` on a server that has only its own machine."""

import json

from tests.support.system import task, unique_name

TASK = "type: task\ncommands: [env]\nenv: {KEY: hunter2}\n"


def test_a_plan_names_the_instance_and_applies_nothing(system, shell):
    name = unique_name()

    result = shell.run("plan", "--name", name, "-f", "-", stdin=TASK)

    assert (result.code, result.err) == (0, "")
    assert "local-0" in result.out and "$3,600.00" in result.out
    assert "hunter2" not in result.out
    assert name not in [run.name for run in system.client.list_runs()]


def test_each_document_has_its_plan_and_a_refusal_is_no_error(shell):
    text = f"{TASK}---\n{TASK}resources: {{gpu: H100:8}}\n"

    result = shell.run("plan", "--json", "-f", "-", stdin=text)

    fits, end = json.JSONDecoder().raw_decode(result.out)
    refused = json.loads(result.out[end:])
    assert result.code == 0
    assert (fits["fleet"], fits["offers"][0]["available"]) == ("local", True)
    assert (refused["fleet"], refused["outcome"]) == ("", "PLAN_OUTCOME_REFUSE")
    assert [one["reason"] for one in refused["rejections"]] == ["REJECTION_REASON_GPU"]


def test_one_run_that_would_be_refused_keeps_the_whole_file_from_being_applied(system, shell):
    name = unique_name()
    text = f"{TASK}name: {name}\n---\n{TASK}resources: {{gpu: H100:8}}\n"

    result = shell.run("apply", "-yf", "-", stdin=text)

    assert (result.code, result.out) == (1, "")
    assert name not in [run.name for run in system.client.list_runs()]


def test_explain_says_what_a_queued_run_waits_for(shell, queued):
    found = json.loads(shell.run("explain", queued.name, "--json").out)

    assert found["outcome"] == "PLAN_OUTCOME_WAIT"
    assert [(one["fleet"], one["reason"]) for one in found["rejections"]] == [
        ("local", "REJECTION_REASON_BUSY")
    ]


def test_explain_says_where_any_other_run_was(system, shell):
    run = system.run(task("exit 3"))

    result = shell.run("explain", run.name)

    assert "was on instance local-0" in result.out and "code 3" in result.out


def test_with_no_backend_offers_says_how_to_add_one(shell):
    result = shell.run("offers")

    assert (result.code, result.out) == (0, "")
    assert "type: catalog" in result.err
