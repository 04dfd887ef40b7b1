"""What a start may choose for a plain process: its shell, tools and GPUs, and its labels."""

import os
import sys

import pytest

from skerry_agent import devices
from skerry_agent.shell import StartFailed
from tests.agent.driver import kill

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def test_labels_and_the_working_dir_outlive_the_shim(own_agent, tmp_path):
    labels = {"project": "main", "run_name": "train", "replica": 1, "node": 2}
    attempt_id = own_agent.start_ready(
        "echo ready; sleep 600", labels={**labels, "new": "x" * 5000}, working_dir=str(tmp_path)
    )
    kill(own_agent.shim())
    own_agent.up()

    state = own_agent.states()[attempt_id]
    assert (state["labels"], state["working_dir"]) == (labels, str(tmp_path))


def test_shell_runs_the_script(agent):
    assert agent.run("any text", shell="cat")[1] == b"any text"


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"shell": "no-such"}, "no shell 'no-such'"), ({"python": "3.999"}, "no Python 3.999")],
)
def test_a_missing_tool_is_named(agent, fields, words):
    state, _ = agent.run("true", **fields)
    assert state["cause"] == "start_failed"
    assert words in state["message"]


def test_python_and_nvcc_come_first_on_the_path(make_agent, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    (tools / f"python{VERSION}").symlink_to(os.path.realpath(sys.executable))
    (tools / "nvcc").write_text("#!/bin/sh\necho compiler\n")
    (tools / "nvcc").chmod(0o755)
    agent = make_agent(env={**os.environ, "PATH": f"{tools}:/usr/bin:/bin"})
    agent.up()
    script = "python -c 'import sys; print(sys.prefix)'; command -v pip; nvcc"
    with agent.events() as events:
        attempt_id = agent.start(script, python=VERSION, nvcc=True, env={"PATH": "/usr/bin:/bin"})
        events.exited(attempt_id)

    venv = agent.attempt_folder(attempt_id) / "venv"
    assert agent.output(attempt_id).decode() == f"{venv}\n{venv}/bin/pip\ncompiler\n"
    assert events.history[0]["phase"] == "starting"
    assert "virtual environment" in events.history[0]["progress"]


@pytest.mark.parametrize("gpus", [[], ["GPU-a", "GPU-b"]])
def test_a_job_sees_its_own_gpus_whatever_its_env_says(agent, gpus):
    env = {"CUDA_VISIBLE_DEVICES": "0", "ROCR_VISIBLE_DEVICES": "0"}
    _, output = agent.run("printenv CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES", env=env, gpus=gpus)
    assert output.decode() == f"{','.join(gpus)}\n\n"


def test_amd_cards_are_found_by_their_pci_address(tmp_path):
    nodes = {
        0: "simd_count 0\nlocation_id 0",
        2: "simd_count 8\ndomain 0\nlocation_id 3072\nunique_id 255",
        10: "simd_count 8\ndomain 1\nlocation_id 3072",
    }
    for number, properties in nodes.items():
        (node := tmp_path / f"class/kfd/kfd/topology/nodes/{number}").mkdir(parents=True)
        (node / "properties").write_text(properties)
    (tmp_path / "bus/pci/devices/0000:0c:00.0/drm/renderD129").mkdir(parents=True)

    assert devices.visibility(["0000:0C:00.0", "0001:0c:00.0"], tmp_path) == {
        "CUDA_VISIBLE_DEVICES": "",
        "ROCR_VISIBLE_DEVICES": "GPU-00000000000000ff,1",
        "HIP_VISIBLE_DEVICES": "0,1",
    }
    given = devices.host_config(["0000:0c:00.0"], tmp_path)["Devices"]
    assert [device["PathOnHost"] for device in given] == ["/dev/kfd", "/dev/dri/renderD129"]
    with pytest.raises(StartFailed, match="does not list"):
        devices.host_config(["0000:0d:00.0"], tmp_path)
