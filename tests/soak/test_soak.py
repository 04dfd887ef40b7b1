"""Work of every kind, under faults of every kind. docs/faults.md describes it."""

import os
import subprocess
import time

import psutil
import pytest

from tests.soak.plan import Pace
from tests.soak.soak import Soak
from tests.soak.world import World

pytestmark = pytest.mark.journeys

SEEDS = [int(seed) for seed in os.environ.get("SOAK_SEEDS", "1 2 3 4 5").split()]
FAULTS = int(os.environ.get("SOAK_FAULTS", "100"))
GAP = float(os.environ.get("SOAK_GAP", "2"))
FIRST_ROUND = int(os.environ.get("SOAK_ROUND", "1"))


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


def assert_its_shim_is_400_days_behind(host):
    (shim,) = host.agent.shims()
    assert psutil.Process(shim.pid).cmdline()[0] == str(host.python)
    now = subprocess.check_output([host.python, "-ISc", "import time; print(time.time())"])
    assert round((time.time() - float(now)) / 86400) == 400


def test_a_short_soak(world):
    soak = Soak(world, seed=14, pace=Pace(gap=0.7, usual=2, longest=2))

    soak.run(12)

    assert soak.tally["starts"] > 12
    assert_its_shim_is_400_days_behind(world.hosts["host-a"])


@pytest.mark.faults
@pytest.mark.timeout(300 + 15 * FAULTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_soak(world, seed):
    soak = Soak(world, seed, Pace(GAP))

    soak.run(FAULTS, FIRST_ROUND)

    assert soak.tally["starts"] > FAULTS
    assert soak.tally["requests"] > soak.tally["failed_requests"]
