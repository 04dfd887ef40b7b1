"""What the gateway is told of a service."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from skerry.gateway.v1.routes_pb2 import Endpoint, Route, RouteLimit, RouteModel, RouteRules
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.times import to_timestamp
from skerry_runs import scaling
from skerry_runs.crew import Crew
from skerry_runs.model import FINISHED, Attempt, Run, Service, Status
from skerry_runs.probes import model_of, model_prefix


def publish(crew: Crew, service: Service, spec: RunSpec) -> tuple[Service, Route | None]:
    """The route, if it has changed, and the service that remembers it."""
    route = _route(crew, spec)
    digest = hashlib.sha256(route.SerializeToString(deterministic=True)).digest()
    if digest == service.route_digest:
        return service, None
    route.version = service.route_version + 1
    return replace(
        service, route_version=route.version, route_digest=digest, rules_digest=route.rules.digest
    ), route


def _route(crew: Crew, spec: RunSpec) -> Route:
    run = crew.run
    if run.status in FINISHED:
        return Route(run_id=run.id, removed=True)
    attempts = sorted((task.attempt for task in crew), key=lambda attempt: attempt.id)
    window = 0 if run.outcome else scaling.window_seconds(spec)
    return Route(
        run_id=run.id,
        rules=_rules(run, spec, attempts),
        endpoints=[
            Endpoint(
                attempt_id=attempt.id,
                instance_id=attempt.instance_id or "",
                port=attempt.port,
                ready=attempt.takes_requests,
                model=_key(attempt.model),
                leaving=attempt.leave_time is not None,
            )
            for attempt in attempts
            if attempt.port and attempt.status is Status.RUNNING
        ],
        holds=bool(window) and scaling.bounds(spec)[0] == 0,
        window_seconds=window,
    )


def _rules(run: Run, spec: RunSpec, attempts: Sequence[Attempt]) -> RouteRules:
    rules = RouteRules(
        project=run.project,
        name=run.name,
        create_time=to_timestamp(run.create_time),
        auth=spec.auth or not spec.HasField("auth"),
        strip_prefix=spec.strip_prefix or not spec.HasField("strip_prefix"),
        limits=[
            RouteLimit(
                prefix=one.prefix or "/", rps=one.rps, burst=one.burst, header=one.key.header
            )
            for one in spec.rate_limits
        ],
        models=_models(spec, attempts),
    )
    rules.digest = hashlib.sha256(rules.SerializeToString(deterministic=True)).digest()[:16]
    return rules


def _models(spec: RunSpec, attempts: Sequence[Attempt]) -> list[RouteModel]:
    """An earlier revision's model is served for as long as a replica of it is."""
    serving = sorted((one for one in attempts if one.takes_requests), key=lambda one: one.revision)
    models = [attempt.model for attempt in serving if attempt.model]
    present = model_of(spec)
    prefixes = {name: prefix for prefix, _, name in (model.partition(" ") for model in models)}
    if present and (present in models or spec.model.name not in prefixes):
        prefixes.pop(spec.model.name, None)
        prefixes[spec.model.name] = model_prefix(spec)
    return [
        RouteModel(name=name, prefix=prefix, key=_key(f"{prefix} {name}"))
        for name, prefix in prefixes.items()
    ]


def _key(model: str) -> str:
    return model and hashlib.sha256(model.encode()).hexdigest()[:16]
