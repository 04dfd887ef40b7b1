"""A seed fixes the work and the faults, and the full soak's seeds reach every kind of them."""

import itertools

from tests.soak import plan
from tests.soak.faults import KINDS, Harm
from tests.soak.workloads import WORKLOADS


def first_steps(seed, number, count=75):
    return list(itertools.islice(plan.steps(seed, number, plan.Pace()), count))


def faults(steps):
    return [step for step in steps if isinstance(step, plan.Fault)]


def test_a_seed_and_a_round_fix_the_steps():
    assert first_steps(1, 1) == first_steps(1, 1)
    assert first_steps(1, 1) != first_steps(2, 1)
    assert first_steps(1, 1) != first_steps(1, 4)


def test_every_kind_of_work_and_fault_comes():
    steps = [step for seed in range(1, 6) for n in range(1, 5) for step in first_steps(seed, n)]

    assert {step.kind for step in faults(steps)} == set(KINDS)
    assert {step.workload for step in steps if isinstance(step, plan.Work)} == set(WORKLOADS)


def test_some_rounds_excuse_nothing_and_some_parts_live_long():
    assert {fault.kind.harm for fault in faults(first_steps(1, 2, 3000))} == {Harm.NONE}
    killed = {fault.target for fault in faults(first_steps(1, 3, 3000)) if fault.kind.is_fatal}
    assert killed and killed.isdisjoint(plan.spared(1))
