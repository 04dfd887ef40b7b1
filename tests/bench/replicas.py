"""How long work waits when one replica of every service is lost."""

import contextlib
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from skerry_embedded.layout import SERVICES
from tests.bench.figures import Figure, seconds_for
from tests.support.cluster import Balancer, Cluster
from tests.support.fleets import SshFleet
from tests.support.postgres import running_postgres
from tests.support.serving import PROBE, App, Load
from tests.support.sshd import Sshd
from tests.support.system import task

ROUNDS, TASKS, SPACING_SECONDS = 5, 60, 0.1
ENDINGS = (("kill -9", signal.SIGKILL, 15), ("SIGTERM", signal.SIGTERM, 3))


def measure(system):
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(running_postgres(system.home / "external"))
        hosts = [stack.enter_context(Sshd()) for _ in range(4)]
        cluster = stack.enter_context(Cluster(system.home / "cluster", postgres))
        stack.enter_context(SshFleet(cluster, *hosts))
        app = stack.enter_context(App(cluster, replicas=3, probes=[PROBE]))
        app.roll()
        load = stack.enter_context(Load(stack.enter_context(Balancer(cluster, app)), pause=0.02))
        usual = statistics.median(lose_one_of_each(cluster, hosts, app, None)[1] for _ in range(3))
        for name, ending, target in ENDINGS:
            waits, rollouts = zip(
                *(lose_one_of_each(cluster, hosts, app, ending) for _ in range(ROUNDS)), strict=True
            )
            note = f"the most of {ROUNDS}"
            yield Figure(f"The slowest task across {name}", max(waits), "s", target, note)
            note += f", beyond an undisturbed one's {usual:.2g} s"
            yield Figure(f"A rollout's delay by {name}", max(rollouts) - usual, "s", target, note)
        note = f"of {load.answers.total():,}: {load.failures[:3]}"
        yield Figure("Requests that failed meanwhile", len(load.failures), "", 0, note)


def lose_one_of_each(cluster, hosts, app, ending):
    """The seconds that the slowest task took, from its apply to its cost, and the rollout."""
    cluster.heal()
    victim = cluster.busiest_gateway(hosts)
    with ThreadPoolExecutor(TASKS + 2) as pool:
        tasks = []
        for number in range(TASKS):
            tasks.append(pool.submit(seconds_for, lambda: cluster.run(task("true"))))
            if number == TASKS // 4:
                app.apply({"VERSION": str(time.time())})
                rollout = pool.submit(seconds_for, app.settled)
                if ending:
                    pool.submit(cluster.signal_parts, ending, *((p, victim) for p in SERVICES))
            time.sleep(SPACING_SECONDS)
        return max(one.result() for one in tasks), rollout.result()
