"""Checking requests against Compute Engine's discovery document, as Google publishes it."""

import importlib.util
import json
import re
from functools import cache
from pathlib import Path

_RESOURCES = (
    *("instances", "firewalls", "networks", "images", "resourcePolicies"),
    *("zoneOperations", "regionOperations", "globalOperations"),
)
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": float}


class Invalid(Exception):
    pass


@cache
def _document():
    package = Path(importlib.util.find_spec("googleapiclient").origin).parent
    return json.loads((package / "discovery_cache/documents/compute.v1.json").read_text())


def understand(request):
    """Returns the method's name, such as `instances_insert`, its path's parts and its body."""
    for resource in _RESOURCES:
        for name, method in _document()["resources"][resource]["methods"].items():
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", f"/{method['path']}")
            found = re.fullmatch(pattern, request.path)
            if found and method["httpMethod"] == request.method:
                return f"{resource}_{name}", found.groupdict(), _check(method, found, request)
    raise Invalid(f"There is no {request.method} {request.path}")


def _check(method, found, request):
    for name, value in {**found.groupdict(), **request.query}.items():
        if name not in method["parameters"]:
            raise Invalid(f"Unknown parameter {name}")
        if not re.fullmatch(method["parameters"][name].get("pattern", ".*"), value):
            raise Invalid(f"Invalid value for {name}")
    if "request" not in method:
        return None
    _check_value("resource", body := json.loads(request.body), method["request"])
    return body


def _check_value(path, value, schema):
    schema = _document()["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if schema["type"] == "object" and isinstance(value, dict):
        for key, inner in value.items():
            rule = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if not rule or rule.get("readOnly"):
                raise Invalid(f"Unknown name {key} at {path}")
            _check_value(f"{path}.{key}", inner, rule)
    elif schema["type"] == "array" and isinstance(value, list):
        for inner in value:
            _check_value(f"{path}[]", inner, schema["items"])
    elif (
        type(value) is not _TYPES.get(schema["type"])
        or value not in schema.get("enum", [value])
        or not re.fullmatch(schema.get("pattern", "(?s).*"), str(value))
    ):
        raise Invalid(f"Invalid value for field {path}: {value!r}")
