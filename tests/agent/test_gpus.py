import json
import sys

import pytest

from skerry_agent import gpus
from skerry_agent.gpus import GpuFinder
from tests.support.gpus import StandInGpus, card

ECC = "ecc.errors.uncorrected.volatile.total"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    stand_in = StandInGpus(tmp_path, 2)
    monkeypatch.setenv("PATH", str(tmp_path))
    return stand_in


def install(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_what_the_driver_does_not_know_is_unknown_and_never_zero(stand_in):
    unknown = {
        "memory.total": "[N/A]",
        "compute_cap": "N/A",
        ECC: "[N/A]",
        "mig.mode.current": "[N/A]",
    }
    stand_in.cards[1].update(unknown)
    stand_in.save()

    (first, second), problem = GpuFinder().find()

    assert (first["id"], first["compute_capability"]) == (stand_in.cards[0]["uuid"], "9.0")
    assert first["memory_gb"] == 81559 / 1024
    assert (second["memory_gb"], second["compute_capability"]) == (None, "")
    assert first["problem"] == second["problem"] == problem == ""


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({ECC: "3"}, "uncorrectable"),
        ({"remapped_rows.failure": "Yes"}, "remap"),
        ({"mig.mode.current": "Enabled"}, "MIG"),
        ({ECC: "[GPU requires reset]"}, "lost"),
    ],
)
def test_a_sick_gpu_says_why(stand_in, fields, words):
    stand_in.cards[1] = card(1, **fields)
    stand_in.save()

    (well, sick), _ = GpuFinder().find()

    assert (well["problem"], words in sick["problem"]) == ("", True)


def test_an_old_driver_is_asked_for_less(stand_in):
    for one in stand_in.cards:
        del one["compute_cap"]
    stand_in.save()

    assert [gpu["compute_capability"] for gpu in GpuFinder().find()[0]] == ["", ""]


def test_the_others_are_found_when_one_is_off_the_bus(stand_in):
    lost = "Unable to determine the device handle for GPU0: Unknown Error"
    (real := stand_in.folder / "real").write_bytes((stand_in.folder / "nvidia-smi").read_bytes())
    stand_in.cards[:] = [card(1)]
    stand_in.save()
    install(stand_in.folder, "nvidia-smi", f'echo "{lost}"; {sys.executable} {real} "$@"; exit 15')

    assert [gpu["id"] for gpu in GpuFinder().find()[0]] == [card(1)["uuid"]]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'It could not reach the driver.'; exit 9", "reach the driver"),
        ("exec /bin/sleep 600", "did not answer"),
    ],
)
def test_a_tool_that_fails_or_hangs_is_reported(stand_in, monkeypatch, script, words):
    monkeypatch.setattr(gpus, "TOOL_SECONDS", 0.2 if "sleep" in script else 60)
    install(stand_in.folder, "nvidia-smi", script)

    found, problem = GpuFinder().find()

    assert (found, words in problem) == ([], True)


@pytest.mark.parametrize(
    "wrap", [lambda cards: cards, lambda cards: {"gpu_data": cards}], ids=["6", "7"]
)
def test_amd_cards_are_found_with_either_rocm(tmp_path, monkeypatch, wrap):
    def static(number, size):
        return {
            "gpu": number,
            "asic": {"market_name": "AMD Instinct MI300X"},
            "bus": {"bdf": f"0000:0{number}:00.0"},
            "vram": {"size": size},
        }

    cards = json.dumps(wrap([static(0, {"value": 196592, "unit": "MB"}), static(1, "N/A")]))
    errors = json.dumps(wrap([{"gpu": 1, "ecc": {"total_uncorrectable_count": 2}}]))
    install(
        tmp_path, "amd-smi", f"echo WARNING; [ $1 = static ] && echo '{cards}' || echo '{errors}'"
    )
    monkeypatch.setenv("PATH", str(tmp_path))

    (first, second), _ = GpuFinder().find()

    assert (first["id"], round(first["memory_gb"]), first["problem"]) == ("0000:00:00.0", 192, "")
    assert (second["memory_gb"], "uncorrectable" in second["problem"]) == (None, True)
