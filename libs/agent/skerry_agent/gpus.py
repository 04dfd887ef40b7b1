"""Finding and sampling GPUs with their makers' tools. Those may hang, so each gets a deadline."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from skerry_agent.protocol import Gpu, GpuSample

TOOL_SECONDS = 8

_BASIC_FIELDS = ("index", "uuid", "name", "memory.total")
_ECC, _REMAP, _MIG = (
    "ecc.errors.uncorrected.volatile.total",
    "remapped_rows.failure",
    "mig.mode.current",
)
# A driver refuses a whole query for one field that it does not know.
_QUERIES = (
    (*_BASIC_FIELDS, "compute_cap", _ECC, _MIG, _REMAP),
    (*_BASIC_FIELDS, "compute_cap", _ECC, _MIG),
    (*_BASIC_FIELDS, _ECC),
    _BASIC_FIELDS,
)
_USE_FIELDS = ("uuid", "utilization.gpu", "memory.used", "temperature.gpu", "power.draw")
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")


class ToolFailed(Exception):
    pass


class GpuFinder:
    def __init__(self) -> None:
        self._hung: dict[str, subprocess.Popen[bytes]] = {}

    def find(self) -> tuple[list[Gpu], str]:
        """The GPUs that were found, and why others may not have been."""
        found: list[Gpu] = []
        problems = []
        for tool, look in (("nvidia-smi", self._nvidia), ("amd-smi", self._amd)):
            try:
                found += look() if shutil.which(tool) else []
            except (ToolFailed, OSError) as error:
                problems.append(f"{tool} failed: {error}. Check the GPUs and their driver.")
        return found, " ".join(problems)

    def sample(self) -> dict[str, GpuSample]:
        """By ID. A GPU that its tool says nothing of is missing."""
        found: list[GpuSample] = []
        for tool, look in (("nvidia-smi", self._nvidia_use), ("amd-smi", self._amd_use)):
            with contextlib.suppress(ToolFailed, OSError):
                found += look() if shutil.which(tool) else []
        return {one["id"]: one for one in found}

    def _nvidia_use(self) -> list[GpuSample]:
        query = f"--query-gpu={','.join(_USE_FIELDS)}"
        _, output = self._run("nvidia-smi", query, "--format=csv,noheader,nounits")
        rows = ([cell.strip() for cell in line.split(",")] for line in output.splitlines())
        return [_sample(*row) for row in rows if len(row) == len(_USE_FIELDS)]

    def _amd_use(self) -> list[GpuSample]:
        _, static = self._run("amd-smi", "static", "--json", "--asic", "--vram", "--bus")
        ids = {_at(card, "gpu"): _amd_gpu(card, "")["id"] for card in _amd_cards(static)}
        parts = ("--usage", "--mem-usage", "--temperature", "--power")
        return [
            _sample(
                ids.get(_at(card, "gpu"), ""),
                _at(card, "usage", "gfx_activity", "value"),
                _at(card, "mem_usage", "used_vram", "value"),
                _at(card, "temperature", "hotspot", "value"),
                _at(card, "power", "socket_power", "value"),
            )
            for card in _amd_cards(self._run("amd-smi", "metric", "--json", *parts)[1])
        ]

    def _nvidia(self) -> list[Gpu]:
        for fields in _QUERIES:
            query = f"--query-gpu={','.join(fields)}"
            code, output = self._run("nvidia-smi", query, "--format=csv,noheader,nounits")
            # With one GPU off the bus it fails, and still lists the others.
            gpus = list(parse_nvidia(output, fields))
            if gpus or code == 0 or "No devices" in output:
                return gpus
        raise ToolFailed(_first_line(output) or f"exit code {code}")

    def _amd(self) -> list[Gpu]:
        code, static = self._run("amd-smi", "static", "--json", "--asic", "--vram", "--bus")
        cards = _amd_cards(static)
        if not cards and code:
            raise ToolFailed(_first_line(static) or f"exit code {code}")
        _, ecc = self._run("amd-smi", "metric", "--json", "--ecc")
        errors = {
            str(card.get("gpu")): _at(card, "ecc", "total_uncorrectable_count")
            for card in _amd_cards(ecc)
        }
        return [_amd_gpu(card, errors.get(str(card.get("gpu")), "")) for card in cards]

    def _run(self, tool: str, *arguments: str) -> tuple[int, str]:
        late = ToolFailed(f"it did not answer within {TOOL_SECONDS} seconds")
        if tool in self._hung and self._hung[tool].poll() is None:
            raise late
        process = subprocess.Popen(
            [tool, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            output, _ = process.communicate(timeout=TOOL_SECONDS)
        except subprocess.TimeoutExpired:
            # One that is stuck in the driver does not die, so it is not waited for.
            process.kill()
            self._hung[tool] = process
            raise late from None
        return process.returncode, output.decode(errors="replace")


def parse_nvidia(output: str, fields: tuple[str, ...]) -> Iterator[Gpu]:
    for line in output.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) != len(fields) or not cells[0].isdecimal():
            continue
        row = dict(zip(fields, cells))
        capability = row.get("compute_cap", "")
        yield {
            "id": row["uuid"] if row["uuid"].startswith("GPU-") else row["index"],
            "vendor": "nvidia",
            "name": row["name"],
            "memory_gb": _gb(row["memory.total"]),
            "compute_capability": capability if _NUMBER.fullmatch(capability) else "",
            "problem": _nvidia_problem(row),
        }


def _nvidia_problem(row: Mapping[str, str]) -> str:
    if any("requires reset" in cell or "GPU is lost" in cell for cell in row.values()):
        return "The driver has lost it. Reset it, or restart the host."
    if row.get(_REMAP, "").lower() in ("yes", "1"):
        return "It could not remap a faulty row of memory. Have it replaced."
    if row.get(_MIG) == "Enabled":
        return "It is in MIG mode, whose slices Skerry does not hand out. Turn MIG off."
    return _ecc_problem(row.get(_ECC, ""))


def _ecc_problem(count: str) -> str:
    if count.isdecimal() and int(count):
        return f"It reports uncorrectable memory errors ({count}). Reset it, or restart the host."
    return ""


def _amd_cards(output: str) -> list[Any]:
    """ROCm 6 prints a list, and ROCm 7 an object that holds one. Warnings may come first."""
    for start in re.finditer(r"^[\[{]", output, re.MULTILINE):
        try:
            parsed, _ = json.JSONDecoder().raw_decode(output, start.start())
        except ValueError:
            continue
        cards = parsed.get("gpu_data") if isinstance(parsed, dict) else parsed
        return [card for card in cards if isinstance(card, dict)] if isinstance(cards, list) else []
    return []


def _amd_gpu(card: Mapping[str, Any], uncorrectable: str) -> Gpu:
    address = _at(card, "bus", "bdf")
    return {
        "id": address if ":" in address else _at(card, "gpu"),
        "vendor": "amd",
        "name": _at(card, "asic", "market_name"),
        "memory_gb": _gb(_at(card, "vram", "size", "value")),  # It says MB, and means MiB.
        "compute_capability": "",
        "problem": _ecc_problem(uncorrectable),
    }


def _sample(id_: str, percent: str, mebibytes: str, celsius: str, watts: str) -> GpuSample:
    def amount(text: str) -> float | None:
        number = _NUMBER.match(text)
        return float(number[0]) if number else None

    memory = amount(mebibytes)
    return {
        "id": id_,
        "utilization_percent": amount(percent),
        "memory_bytes": None if memory is None else round(memory * 2**20),
        "temperature_celsius": amount(celsius),
        "power_watts": amount(watts),
    }


def _at(value: Any, *path: str) -> str:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return "" if value is None else str(value)


def _gb(mebibytes: str) -> float | None:
    """`[N/A]` and its kin are unknown, never zero."""
    number = _NUMBER.match(mebibytes)
    return float(number[0]) / 1024 if number else None


def _first_line(output: str) -> str:
    return output.strip().partition("\n")[0][:200].rstrip(".")
