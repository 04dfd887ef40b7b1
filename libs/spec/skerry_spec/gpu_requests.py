"""The one-line form of a request for GPUs, such as `H100,A100:80GB:8`."""

import re
from collections.abc import Iterator, Sequence
from typing import Final

from skerry.common.v1.resources_pb2 import Gpu, GpuVendor, SizeRange
from skerry_spec.gpus import BOARD_WORD, MEMORY_WORD, canonical_name, model_numbered, vendor_of
from skerry_spec.problems import Problem, SpecError, quote
from skerry_spec.ranges import fill_counts, fill_sizes
from skerry_spec.scalars import BOOLEANS, find_enum
from skerry_spec.validation.resources import MAX_GPU_NAMES, gpu_violations

_EXAMPLES: Final = "write, for example, `1`, `A100:2`, `24GB..` or `H100:80GB:8`"
_COUNT_FIRST: Final = re.compile(r"([0-9]{1,3}) ?[x*] ?(?P<name>.+)", re.IGNORECASE)
_COUNT_LAST: Final = re.compile(r"(?P<name>.{2,40}?) ?[x*] ?([0-9]{1,3})", re.IGNORECASE)


def parse_gpu(text: str) -> Gpu:
    """A valid request from its one-line form. Raises SpecError."""
    gpu = Gpu()
    try:
        fill_gpu(text, gpu)
    except ValueError as error:
        raise SpecError([Problem("", str(error))]) from None
    if problems := [Problem("", message) for _, message in gpu_violations("", gpu)]:
        raise SpecError(problems)
    return gpu


def fill_gpu(text: str, gpu: Gpu) -> None:
    parts: dict[str, str] = {}
    for token in _tokens(text):
        kind = _kind(token)
        if kind in parts:
            raise ValueError(_repeated(text, kind, parts[kind], token))
        parts[kind] = token
    if "vendor" in parts:
        gpu.vendor = GpuVendor.ValueType(find_enum(GpuVendor.DESCRIPTOR, parts["vendor"]) or 0)
    if "count" in parts:
        fill_counts(parts["count"].replace(" ", ""), gpu.count)
    if "memory" in parts:
        fill_sizes(parts["memory"].replace(" ", ""), gpu.memory)
    if "name" in parts:
        gpu.name.append(parts["name"])
        normalise_names(gpu)


def joined_names(names: Sequence[str]) -> str:
    """The one-line form of a list of models."""
    if (
        not names
        or not all(name[:1].isalpha() or model_numbered(name) for name in names)
        or ":" in "".join(names)
    ):
        raise ValueError(
            "a list can hold only names of models; "
            "with a size or a count, write one line such as `A100,H100:80GB:2`"
        )
    return ",".join(names)


def normalise_names(gpu: Gpu) -> None:
    """Spell the names as catalogs do, and move the size in `H100-80GB` to `memory`.

    A name that cannot be treated so is left for validation to refuse.
    """
    names = [name.strip() for entry in gpu.name for name in entry.split(",")]
    if len(names) > MAX_GPU_NAMES:
        gpu.name[:] = names
        return
    stated = [_memory_in(name) for name in names]
    if stated and stated[0] is not None and stated.count(stated[0]) == len(stated):
        agrees = not gpu.HasField("memory") or gpu.memory == stated[0]
        if agrees:
            gpu.memory.CopyFrom(stated[0])
            names = [MEMORY_WORD.sub("", name) for name in names]
    gpu.name[:] = [
        name if MEMORY_WORD.search(name) or BOARD_WORD.search(name) else canonical_name(name)
        for name in names
    ]


def _memory_in(name: str) -> SizeRange | None:
    found = MEMORY_WORD.findall(name)
    if len(found) != 1 or not found[0].isascii():
        return None
    memory = SizeRange()
    fill_sizes(found[0], memory)
    return memory


def _tokens(text: str) -> Iterator[str]:
    for token in (part.strip() for part in text.split(":")):
        if not token or token.lower() in (*BOOLEANS, "none", "any", "all"):
            raise ValueError(f"{quote(text)} is not a request for GPUs; {_EXAMPLES}")
        times = _COUNT_FIRST.fullmatch(token) or _COUNT_LAST.fullmatch(token)
        if times and vendor_of(times["name"]):
            yield from times.groups()
        elif model := model_numbered(token):
            count_or_size = "a count" if token.isdigit() else "a size"
            raise ValueError(
                f"{quote(token)} starts with a digit, so it would be {count_or_size}; "
                f"did you mean `{model}`?"
            )
        elif meant := _with_models_named(token):
            raise ValueError(
                f"{quote(token)} names a model by its number alone; did you mean {quote(meant)}?"
            )
        else:
            yield token


def _with_models_named(token: str) -> str | None:
    """`RTX3090,RTX4090` for `3090,4090`, and `RTX4090:2` for `2x4090`."""
    times = _COUNT_FIRST.fullmatch(token) or _COUNT_LAST.fullmatch(token)
    names = (times["name"] if times else token).split(",", MAX_GPU_NAMES)
    models = [model_numbered(name.strip()) for name in names]
    if not any(models):
        return None
    meant = ",".join(model or name.strip() for model, name in zip(models, names, strict=True))
    return f"{meant}:{times[1 if times.re is _COUNT_FIRST else 2]}" if times else meant


def _kind(token: str) -> str:
    if find_enum(GpuVendor.DESCRIPTOR, token):
        return "vendor"
    if token[0].isalpha():
        return "name"
    return "memory" if any(map(str.isalpha, token)) else "count"


def _repeated(text: str, kind: str, first: str, second: str) -> str:
    remedy = _EXAMPLES
    if kind == "name":
        remedy = f"for either model write {quote(f'{first},{second}')}"
    elif kind != "vendor" and ".." not in first + second:
        remedy = f"for a range write {quote(f'{first}..{second}')}"
        if kind == "count":
            remedy += f", and for {quote(first)} GPUs of a size, {quote(f'{first}:{second}GB')}"
    return f"{quote(text)} has more than one {kind}; {remedy}"
