import json
import subprocess
import sys

# In a process of its own, since logging is configured for good.
_SERVICE = """
from grpc._cython import cygrpc
from skerry_chassis.telemetry import configure_logging

configure_logging("runs")
for error in (cygrpc.ExecuteBatchError("the caller left"), KeyError("a bug")):
    cygrpc._LOGGER.error(type(error).__name__, exc_info=error)
"""


def test_a_caller_that_leaves_before_its_status_is_no_fault_of_the_service():
    done = subprocess.run([sys.executable, "-c", _SERVICE], capture_output=True, check=True)

    assert [json.loads(line)["event"] for line in done.stderr.splitlines()] == ["KeyError"]
