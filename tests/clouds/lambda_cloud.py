"""One account of Lambda Cloud, after version 1.10 of its API."""

import json
import re
import time
import uuid

import jsonschema

from skerry.offers.v1.offers_pb2 import Offer
from tests.clouds.stand_in import PAGE_SIZE, Machine, Refusal, StandIn
from tests.support.catalogs import row

API_KEY = "secret_stand-in"
_FAILURES = {
    "outage": (502, "provider/internal-unavailable"),
    "throttle": (429, "global/rate-limited"),
    "forbidden": (403, "global/account-inactive"),
    "capacity": (400, "instance-operations/launch/insufficient-capacity"),
    "quota": (400, "global/quota-exceeded"),
}
_STATUSES = {"pending": "booting", "running": "active", "leaving": "terminating"}


def _object(required, **optional):
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def _text(most=2**20, **rules):
    return {"type": "string", "maxLength": most, **rules}


_TAG = _object({"key": _text(55, pattern="^[a-z][a-z0-9-:]+$"), "value": _text(128)})
_BODIES = {
    "/instance-operations/launch": _object(
        {
            "region_name": _text(),
            "instance_type_name": _text(),
            "ssh_key_names": {"type": "array", "items": _text(), "minItems": 1, "maxItems": 1},
        },
        name=_text(64),
        user_data=_text(),
        tags={"type": "array", "items": _TAG},
        image=_object({"family": _text()}),
    ),
    "/instance-operations/terminate": _object({"instance_ids": {"type": "array"}}),
    "/ssh-keys": _object({"name": _text(64, minLength=1), "public_key": _text(pattern="^ssh-")}),
}


def refuse(status, code, message="The stand-in says so.", headers=()):
    error = {"code": code, "message": message}
    return Refusal(status, json.dumps({"error": error}).encode(), headers)


class Lambda(StandIn):
    type = "lambda"
    rows = (
        row("gpu_1x_l4", "us-east-1", "0.80", 4, 16, "L4:24:1", disk_size=512),
        row("gpu_1x_l4", "us-west-1", "0.80", 4, 16, "L4:24:1", disk_size=512),
        row("cpu_4x_general", "us-east-1", "0.20", 4, 16, disk_size=100),
    )
    offer = Offer(region="us-east-1", instance_type="gpu_1x_l4", gpu_count=1)
    other_offer = Offer(region="us-east-1", instance_type="cpu_4x_general")
    first_places = "us-east-1", "us-west-1"

    def __init__(self, folder):
        self.credentials = {"api_key": API_KEY, "rate_limit_factor": 100}
        self.keys = {}
        # Whether its list of instance types knows what is sold out.
        self.tells_stock = True
        self._last_times = {}
        super().__init__(folder)

    def keep_real_limits(self):
        del self.credentials["rate_limit_factor"]

    def wrong_credentials(self):
        return {"api_key": "secret_wrong"}

    def failure(self, kind):
        return refuse(*_FAILURES[kind], headers={"Retry-After": 7} if kind == "throttle" else ())

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {API_KEY}":
            raise refuse(401, "global/invalid-api-key", "API key was invalid, expired, or deleted.")
        self.fail_as_told()
        self._limit("request", 1)
        arguments = request.query
        if request.method == "POST":
            try:
                jsonschema.validate(arguments := json.loads(request.body), _BODIES[request.path])
            except jsonschema.ValidationError as error:
                raise refuse(400, "global/invalid-parameters", error.message) from None
        handler = getattr(self, re.sub(r"\W", "_", f"_{request.method.lower()}{request.path}"))
        return 200, json.dumps(handler(**arguments)).encode()

    def _limit(self, what, seconds):
        if "rate_limit_factor" not in self.credentials:
            if time.monotonic() < self._last_times.get(what, -seconds) + seconds:
                raise refuse(*_FAILURES["throttle"])
            self._last_times[what] = time.monotonic()

    def _get_instance_types(self):
        types = {}
        for one in self.rows:
            name, region = one["instance_name"], one["location"]
            entry = {"instance_type": {"name": name}, "regions_with_capacity_available": []}
            regions = types.setdefault(name, entry)["regions_with_capacity_available"]
            if not (self.tells_stock and (name, region) in self.sold_out):
                regions.append({"name": region, "description": "Somewhere"})
        return {"data": types}

    def _get_ssh_keys(self):
        return {"data": [{"name": name, "public_key": key} for name, key in self.keys.items()]}

    def _post_ssh_keys(self, name, public_key):
        if name in self.keys:
            raise refuse(400, "global/invalid-parameters", "An SSH key of that name exists.")
        self.keys[name] = public_key
        return {"data": {"name": name, "public_key": public_key}}

    def _post_instance_operations_launch(self, **body):
        self._limit("launch", 12)
        kind, region = body["instance_type_name"], body["region_name"]
        is_known = any((kind, region) == (r["instance_name"], r["location"]) for r in self.rows)
        if not is_known or body["ssh_key_names"][0] not in self.keys:
            raise refuse(404, "global/object-does-not-exist")
        if failure := self.note_launch(kind, region):
            raise self.failure(failure)
        tags = {tag["key"]: tag["value"] for tag in body.get("tags", ())}
        machine = Machine(uuid.uuid4().hex, tags, region, body.get("user_data", ""), body)
        self.add(machine, gpus=int(kind.startswith("gpu")))
        return {"data": {"instance_ids": [machine.own_id]}}

    def _post_instance_operations_terminate(self, instance_ids):
        if not self.machines.keys() >= set(instance_ids):
            raise refuse(404, "global/object-does-not-exist")
        for id_ in instance_ids:
            self.machines[id_].state = "leaving"
        return {"data": {"terminated_instances": [{"id": id_} for id_ in instance_ids]}}

    def _get_instances(self, page_token=""):
        ids, shown = sorted(id_ for id_ in self.machines if id_ > page_token), []
        for machine in map(self.machines.get, ids[:PAGE_SIZE]):
            if state := self.read(machine):
                one = {"id": machine.own_id, "status": _STATUSES.get(state, state)}
                if state != "pending":
                    one |= {"ip": machine.public, "private_ip": machine.private}
                shown.append(one | {"tags": machine.request.get("tags", [])})
        return {"data": shown, "page_token": ids[PAGE_SIZE - 1] if ids[PAGE_SIZE:] else None}
