"""The valid spec that a request carries, typed or as a file's text."""

import asyncio

import grpc

from skerry.runs.v1.runs_pb2 import ApplyRunRequest
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.errors import ApiError, Violation, invalid
from skerry_spec import SpecError, read_specs, validate

# Larger ones are read in a thread, so that other calls are served meanwhile.
INLINE_BYTES = 8 * 2**10


async def spec_of(request: ApplyRunRequest) -> RunSpec:
    try:
        if request.ByteSize() <= INLINE_BYTES:
            return _read(request)
        return await asyncio.to_thread(_read, request)
    except SpecError as error:
        violations = [Violation(problem.field, str(problem)) for problem in error.problems]
        code = grpc.StatusCode.INVALID_ARGUMENT
        raise ApiError(code, "INVALID_SPEC", str(error), violations) from None


def _read(request: ApplyRunRequest) -> RunSpec:
    if request.HasField("spec"):
        validate(request.spec)
        return request.spec
    if not request.HasField("yaml"):
        raise invalid("spec", "is missing; send a typed `spec`, or a file's text as `yaml`")
    specs = read_specs(request.yaml, "yaml", environ=None)
    if len(specs) != 1:
        raise invalid("yaml", f"holds {len(specs)} documents; send one in each call")
    return specs[0]
