"""Translating between the shim's JSON and the gateway's own messages."""

import base64
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from skerry.common.v1.internal_pb2 import Reading, Readings
from skerry.common.v1.resources_pb2 import CpuArch, GpuDevice, GpuVendor
from skerry.common.v1.samples_pb2 import Sample
from skerry.gateway.v1.internal_pb2 import (
    AttemptLabels,
    AttemptReport,
    Command,
    Container,
    Exit,
    ExitCause,
    HostFacts,
    ProbeStreak,
    Serving,
    Start,
)
from skerry_gateway.transport import printable

MAX_PATH = 4096
MAX_PROBES = 16
MAX_GPUS = 256
MAX_PYTHONS = 64
MAX_ADDRESSES = 64
_IPV4 = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")
_GPU_FIGURES = ("utilization_percent", "memory_bytes", "temperature_celsius", "power_watts")
_SLOWEST_SAMPLE = 5
ARCHES = {"x86": CpuArch.CPU_ARCH_X86, "arm": CpuArch.CPU_ARCH_ARM}
VENDORS = {"nvidia": GpuVendor.GPU_VENDOR_NVIDIA, "amd": GpuVendor.GPU_VENDOR_AMD}

Json = Mapping[str, Any]


def start(command: Command, host_env: Mapping[str, str]) -> Json:
    order = command.start
    return {
        "attempt_id": command.attempt_id,
        "script": order.script,
        "env": {**host_env, **order.env},
        "working_dir": order.working_dir,
        "max_duration_ms": _milliseconds(order, "max_duration"),
        "stop_duration_ms": _milliseconds(order, "stop_duration"),
        "inactivity_ms": _milliseconds(order, "inactivity_duration"),
        "log_limit_bytes": order.log_limit_bytes,
        "inputs": [_fields(one) for one in order.inputs],
        "unpack_limit_bytes": order.unpack_limit_bytes,
        "shell": order.shell,
        "python": order.python,
        "nvcc": order.nvcc,
        "gpus": list(order.gpus),
        "gated": order.gated,
        "paid_for_us": order.paid_for.ToMicroseconds() if order.HasField("paid_for") else None,
        "watch": _fields(order.watch) if order.HasField("watch") else None,
        "serving": _serving(order.serving) if order.HasField("serving") else None,
        "container": _container(order.container) if order.HasField("container") else None,
        **({"labels": _fields(order.labels)} if order.HasField("labels") else {}),
    }


def facts(host: Json) -> HostFacts:
    return HostFacts(
        hostname=printable(host["hostname"]),
        cpu_arch=ARCHES.get(host["arch"], CpuArch.CPU_ARCH_UNSPECIFIED),
        cpus=host["cpus"],
        memory_bytes=host["memory_bytes"],
        host_id=printable(host["host_id"]),
        disk_bytes=host["disk_bytes"],
        gpus=map(_gpu, host.get("gpus", [])[:MAX_GPUS]),
        gpu_problem=printable(host.get("gpu_problem", "")),
        docker_problem=printable(
            host.get("docker_problem", "The agent has not looked for Docker.")
        ),
        pythons=map(printable, host.get("pythons", [])[:MAX_PYTHONS]),
        nvcc=host.get("nvcc", False),
        has_notice=host.get("has_notice", False),
        addresses=[
            one for one in host.get("addresses", [])[:MAX_ADDRESSES] if _IPV4.fullmatch(one)
        ],
    )


def report(state: Json, instance_id: str) -> AttemptReport:
    health = state.get("health") or {}
    return AttemptReport(
        port=health.get("port", 0),
        probes=map(_streak, health.get("streaks", [])[:MAX_PROBES]),
        probe_version=health.get("version", 0),
        at_gate=state.get("at_gate", False),
        attempt_id=state["attempt_id"],
        instance_id=instance_id,
        receive_time=_timestamp(state["received_us"]),
        start_time=_timestamp(state["started_us"]),
        exit=_exit(state) if state["phase"] == "exited" else None,
        progress=printable(state.get("progress") or ""),
        working_dir=printable(state.get("working_dir") or "", MAX_PATH),
    )


def readings(samples: Iterable[Json], instance_id: str, interval_seconds: float) -> Readings:
    """They are filled in place, since a message that is passed to another is copied."""
    now, batch = time.time_ns() // 1000, Readings()
    common = Reading(
        instance_id=instance_id,
        sample=Sample(time=_timestamp(now)),
        stale_time=_timestamp(now + round((2 * interval_seconds + _SLOWEST_SAMPLE) * 10**6)),
        interval_ms=round(interval_seconds * 1000),
    )
    for sample in samples:
        reading = batch.readings.add()
        reading.CopyFrom(common)
        reading.attempt_id = sample["attempt_id"]
        if job := sample.get("labels"):
            reading.replica, reading.node = job["replica"], job["node"]
        if sample["scrape"] is not None:
            reading.is_scraped, reading.packed_scrape = True, base64.b64decode(sample["scrape"])
        if sample["scrape_error"]:
            reading.scrape_error = printable(sample["scrape_error"])
        _fill_in(reading.sample, sample)
    return batch


def _fill_in(message: Sample, sample: Json) -> None:
    if sample["cpus"] is not None:
        message.cpus = sample["cpus"]
    if sample["memory_bytes"] is not None:
        message.memory_bytes = sample["memory_bytes"]
    for gpu in sample["gpus"][:MAX_GPUS]:
        message.gpus.add(id=printable(gpu["id"]), **{name: gpu[name] for name in _GPU_FIGURES})


def labels(state: Json) -> AttemptLabels | None:
    if not (given := state.get("labels")):
        return None
    return AttemptLabels(
        project=given["project"],
        run_name=given["run_name"],
        replica=given["replica"],
        node=given["node"],
    )


def _milliseconds(order: Start, name: Any) -> int | None:
    return int(getattr(order, name).ToMilliseconds()) if order.HasField(name) else None


def _fields(message: Any) -> dict[str, object]:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


def _container(container: Container) -> Json:
    return _fields(container) | {
        "entrypoint": list(container.entrypoint),
        "args": list(container.args),
        "volumes": [_fields(volume) for volume in container.volumes],
    }


def _serving(serving: Serving) -> Json:
    checks = [_fields(check) | {"headers": list(check.headers)} for check in serving.checks]
    return {"port": serving.port, "checks": checks}


def _streak(streak: Json) -> ProbeStreak:
    return ProbeStreak(
        passes=streak["passes"], failures=streak["failures"], error=printable(streak["error"])
    )


def _gpu(gpu: Json) -> GpuDevice:
    return GpuDevice(
        id=printable(gpu["id"]),
        vendor=VENDORS.get(gpu["vendor"], GpuVendor.GPU_VENDOR_UNSPECIFIED),
        name=printable(gpu["name"]),
        memory_gb=gpu["memory_gb"],
        compute_capability=printable(gpu["compute_capability"]),
        problem=printable(gpu["problem"]),
    )


def _exit(state: Json) -> Exit:
    return Exit(
        time=_timestamp(state["ended_us"] or time.time_ns() // 1000),
        time_estimated=state["end_estimated"] or not state["ended_us"],
        cause=ExitCause.Value(f"EXIT_CAUSE_{state['cause'].upper()}"),
        code=state["exit_code"],
        message=printable(state["message"]),
        log_size=state["log_size"],
    )


def _timestamp(micros: int | None) -> Timestamp | None:
    if micros is None:
        return None
    return Timestamp(seconds=micros // 10**6, nanos=micros % 10**6 * 1000)
