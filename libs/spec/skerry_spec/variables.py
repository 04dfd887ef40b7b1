"""Env values that come from elsewhere: from the submitter's environment, or from Skerry."""

from collections.abc import Mapping
from typing import Final

from skerry_spec.references import escape

_SHARED_WITH_DSTACK: Final = (
    "RUN_NAME",
    "RUN_ID",
    "GPUS_NUM",
    "GPUS_PER_NODE",
    "NODE_RANK",
    "NODES_NUM",
    "NODES_IPS",
    "MASTER_NODE_IP",
)
# These two are set for a job, whatever its `env` says.
OWN_VARIABLES: Final = frozenset(
    [f"DSTACK_{name}" for name in _SHARED_WITH_DSTACK]
    + [f"SKERRY_{name}" for name in (*_SHARED_WITH_DSTACK, "ATTEMPT", "REPLICA")]
)
GPU_VARIABLES: Final = frozenset(
    f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "NVIDIA", "ROCR", "HIP")
)


def inherited_value(name: str, environ: Mapping[str, str] | None) -> str:
    """The template for a bare name. `environ` is None on the server, whose own is off limits."""
    if environ is None:
        raise ValueError(
            "a bare name is copied from the submitter's environment, which the server cannot see; "
            "write `NAME=value`, or apply the file with the `skerry` command"
        )
    if name not in environ:
        raise ValueError("is not set in your environment; export it, or write `NAME=value`")
    try:
        environ[name].encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8 in your environment; encode it, as base64 for one") from None
    return escape(environ[name])
