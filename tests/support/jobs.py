"""Steering a job from a test, and checking what it cost."""

from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from shlex import quote

import psutil

from skerry.common.v1.resources_pb2 import CoreRange, Cpu, Resources
from tests.support.system import last_attempt


def gate(path):
    """A command that waits until the test makes this file."""
    return f"while [ ! -e {quote(str(path))} ]; do sleep 0.1; done"


def whole_host(system):
    (instance,) = system.client.get_fleet("local").instances
    return Resources(cpu=Cpu(count=CoreRange(min=instance.total.cpus)))


def at_full_price(system):
    """Resources whose share of the local host is all of it."""
    (instance,) = system.client.get_fleet("local").instances
    return Resources(cpu=whole_host(system).cpu, memory={"min_gb": instance.total.memory_gb})


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_cost_is_right(system, run, cpus=0.1, memory_gb=0.125):
    """Work the cost out afresh, from the price, the share and the attempt's own times."""
    attempt = last_attempt(run)
    (instance,) = [
        one
        for one in system.client.get_fleet(attempt.fleet).instances
        if one.name == attempt.instance
    ]
    held = attempt.end_time.ToDatetime() - attempt.start_time.ToDatetime()
    hours = Fraction(held // timedelta(microseconds=1), 3600 * 10**6)
    cpu_share = Fraction(str(cpus)) / Fraction(instance.total.cpus)
    share = (cpu_share + Fraction(memory_gb) / Fraction(instance.total.memory_gb)) / 2
    expected = Fraction(instance.price_usd) * share * hours

    assert run.duration.ToTimedelta() == held
    assert run.cost_usd == attempt.cost_usd
    assert Decimal(run.cost_usd) > 0
    # The share and the cost are each rounded down, to billionths.
    rounding = (1 + Fraction(instance.price_usd) * hours) / 10**9
    assert 0 <= expected - Fraction(run.cost_usd) <= rounding
