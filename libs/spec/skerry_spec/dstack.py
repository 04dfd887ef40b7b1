"""The parts of dstack's format that Skerry does not act on, so that they are refused by name."""

from typing import Final

UNSUPPORTED_TYPES: Final = frozenset(
    {"dev-environment", "fleet", "gateway", "preset", "service", "volume"}
)

_RUN_KEYS: Final = """
    auth availability_zones backend_options backends creation_policy docker dstack entrypoint files
    fleets gateway groups home_dir https ide idle_duration image inactivity_duration init
    instance_types instances max_price model nodes nvcc port ports priority privileged probes python
    rate_limits regions registry_auth replicas repos reservation retry scaling schedule setup shell
    single_branch spot_policy startup_order stop_criteria strip_prefix tags user utilization_policy
    version volumes
"""

# By the message whose keys they would be.
UNSUPPORTED_KEYS: Final = {
    "skerry.runs.v1.RunSpec": frozenset(_RUN_KEYS.split()),
    "skerry.common.v1.Resources": frozenset({"disk", "gpu", "shm_size"}),
}
