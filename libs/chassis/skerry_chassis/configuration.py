"""The spec of an Apply or Plan request, typed or as a file's text, checked and ready to use."""

import asyncio
from collections.abc import Iterator
from typing import TypeVar

import grpc

from skerry.fleets.v1.fleets_pb2 import ApplyFleetRequest, PlanFleetRequest
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.metering.v1.budgets_pb2 import ApplyBudgetRequest, BudgetSpec
from skerry.runs.v1.runs_pb2 import ApplyRunRequest, PlanRunRequest
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.errors import ApiError, Violation, invalid
from skerry_spec import Problem, Spec, SpecError, check_applicable, read_text, validate
from skerry_spec.kinds import noun_of
from skerry_spec.logins import logins

Kind = TypeVar("Kind", RunSpec, FleetSpec, BudgetSpec)

MAX_REQUEST_ID = 128
# Larger ones are read in a thread, so that other calls are served meanwhile.
INLINE_BYTES = 8 * 2**10

Application = ApplyRunRequest | ApplyFleetRequest | ApplyBudgetRequest
Request = Application | PlanRunRequest | PlanFleetRequest


def check_request_id(request_id: str) -> None:
    if len(request_id) > MAX_REQUEST_ID or not request_id.isprintable():
        raise invalid("request_id", f"must be up to {MAX_REQUEST_ID} printable characters")


async def spec_of(request: Request, kind: type[Kind]) -> Kind:
    check_request_id(request.request_id if isinstance(request, Application) else "")
    try:
        if request.ByteSize() <= INLINE_BYTES:
            spec = _read(request)
        else:
            spec = await asyncio.to_thread(_read, request)
    except SpecError as error:
        violations = [Violation(problem.field, str(problem)) for problem in error.problems]
        raise ApiError(
            grpc.StatusCode.INVALID_ARGUMENT, "INVALID_SPEC", str(error), violations
        ) from None
    if not isinstance(spec, kind):
        noun = noun_of(spec).capitalize()
        verb = "Apply" if isinstance(request, Application) or noun == "Budget" else "Plan"
        raise invalid("type", f"is not for this call; send it to {noun}Service/{verb}{noun}")
    return spec


def _read(request: Request) -> Spec:
    if request.HasField("spec"):
        validate(request.spec)
        spec: Spec = request.spec
        problems = _refusals(request, spec)
    elif request.HasField("yaml"):
        documents = read_text(request.yaml, "yaml", environ=None)
        if len(documents) != 1:
            raise invalid("yaml", f"holds {len(documents)} documents; send one in each call")
        spec = documents[0].spec
        problems = [documents[0].locate(one.field, one.message) for one in _refusals(request, spec)]
    else:
        raise invalid("spec", "is missing; send a typed `spec`, or a file's text as `yaml`")
    if problems:
        raise SpecError(problems)
    return spec


def _refusals(request: Request, spec: Spec) -> list[Problem]:
    """A plan uses neither files nor keys."""
    return [*check_applicable(spec), *(_unsent(spec) if isinstance(request, Application) else ())]


def _unsent(spec: Spec) -> Iterator[Problem]:
    """The server never opens a path that a caller names."""
    cause = "is on your machine, which the server cannot see"
    remedy = "apply the file with the `skerry` command, or"
    if isinstance(spec, RunSpec):
        for key in ("files", "repos"):
            for index, entry in enumerate(getattr(spec, key)):
                if entry.local_path and not entry.upload:
                    yield Problem(f"{key}[{index}]", f"{cause}; {remedy} send it with WriteUpload")
    elif isinstance(spec, FleetSpec):
        for path, login in logins(spec):
            if login.identity_file and not login.ssh_key.private:
                yield Problem(
                    f"{path}.identity_file", f"{cause}; {remedy} send the key as `ssh_key`"
                )
