"""One project of Compute Engine, and Google's token endpoint."""

import json
import re
import uuid
from functools import cache
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from skerry.offers.v1.offers_pb2 import Offer
from tests.clouds.gcp_spec import Invalid, understand
from tests.clouds.stand_in import PAGE_SIZE, Machine, Refusal, StandIn
from tests.support.catalogs import row

PROJECT = "stand-in"
IMAGE_FAMILIES = {
    ("ubuntu-os-accelerator-images", "ubuntu-accelerator-2404-amd64-with-nvidia-580"): 10,
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): 10,
    (PROJECT, "own"): 150,
}
_NETWORKS = {(PROJECT, "default"): ["default"], ("host", "shared"): ["apps", "gpus"]}
_REGIONS = ("us-central1", "europe-west4")
_STATUSES = {"pending": "STAGING", "running": "RUNNING", "leaving": "STOPPING"}
_FAILURES = {
    "outage": (503, "backendError"),
    "throttle": (403, "rateLimitExceeded"),
    "forbidden": (403, "forbidden"),
}
_OPERATION_ERRORS = {
    "capacity": (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"),
    "quota": (403, "QUOTA_EXCEEDED"),
    "throttle": (403, "RESOURCE_OPERATION_RATE_EXCEEDED"),
}
_NAME = re.compile(r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?")
_LABEL = re.compile(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}")


@cache
def private_key(whose):
    return rsa.generate_private_key(65537, 2048)


def refuse(status, reason, message="The stand-in says so.", headers=()):
    error = {"code": status, "message": message, "errors": [{"reason": reason}]}
    return Refusal(status, json.dumps({"error": error}).encode(), headers)


def _require(holds, what):
    if not holds:
        raise refuse(400, "invalid", f"Invalid value for field 'resource': {what}")


def _offer(instance_type, **fields):
    place = {"region": "us-central1", "zone": "us-central1-a"}
    return Offer(instance_type=instance_type, disk_gb=100, **place, **fields)


class Gcp(StandIn):
    type = "gcp"
    rows = (
        row("g2-standard-4", "us-central1-a", "0.80", 4, 16, "L4:24:1"),
        row("g2-standard-4", "us-central1-a", "0.30", 4, 16, "L4:24:1", spot=True),
        row("g2-standard-4", "us-central1-b", "0.80", 4, 16, "L4:24:1"),
        row("e2-standard-2", "us-central1-a", "0.10", 2, 8),
    )
    offer = _offer("g2-standard-4", gpu_count=1, gpu_name="L4")
    other_offer = _offer("e2-standard-2")
    first_places = "us-central1-a", "us-central1-b"

    def __init__(self, folder):
        super().__init__(folder)
        self.credentials = {"credentials_file": str(self.key_file("ours"))}
        # Each by its project and name.
        self.firewalls, self.policies = {}, {}
        self.unreachable_zones = []
        self.operation_failures = iter(())
        self._operations, self._by_request_id = {}, {}

    def key_file(self, whose):
        """Only "ours" is valid."""
        pem = private_key(whose).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": PROJECT,
            "private_key": pem.decode(),
            "client_email": f"skerry@{PROJECT}.iam.gserviceaccount.com",
            "token_uri": f"{self.web.url}/token",
        }
        (path := self.folder / f"{whose}.json").write_text(json.dumps(account, indent=2))
        return path

    def wrong_credentials(self):
        return {"credentials_file": str(self.key_file("theirs"))}

    def failure(self, kind):
        return refuse(*_FAILURES[kind], headers={"Retry-After": 7} if kind == "throttle" else ())

    def answer(self, request):
        if request.path == "/token":
            return self._token(dict(parse_qsl(request.body.decode()))["assertion"])
        if request.headers["Authorization"] != "Bearer a-token":
            raise refuse(401, "authError")
        self.fail_as_told()
        try:
            method, parts, body = understand(request)
        except Invalid as error:
            raise refuse(400, "invalid", str(error)) from None
        reply = getattr(self, f"_{method}")(*[body] * bool(body), **parts, **request.query)
        return 200, json.dumps({"kind": "compute#resource", **reply}).encode()

    def _token(self, assertion):
        try:
            key, audience = private_key("ours").public_key(), "https://oauth2.googleapis.com/token"
            claims = jwt.decode(assertion, key, ["RS256"], audience=audience, leeway=60)
        except jwt.InvalidSignatureError:
            return 400, b'{"error": "invalid_grant", "error_description": "Invalid JWT Signature."}'
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        return 200, b'{"access_token": "a-token", "expires_in": 3600}'

    def _operation(self, failure=None):
        """It is done, and shows any error, only once it is waited for."""
        done = {"name": (name := f"operation-{uuid.uuid4()}"), "status": "DONE"}
        if failure:
            status, code = _OPERATION_ERRORS[failure]
            errors = [{"code": code, "message": "The stand-in says so."}]
            done |= {"httpErrorStatusCode": status, "error": {"errors": errors}}
        self._operations[name] = done
        return {"name": name, "status": "RUNNING"}

    def _wait(self, operation, **_):
        return self._operations[operation]

    _zoneOperations_wait = _regionOperations_wait = _globalOperations_wait = _wait

    def _instances_insert(self, body, project, zone, requestId=None):
        if requestId and (zone, requestId) in self._by_request_id:
            return self._by_request_id[zone, requestId]
        if zone.endswith("-z"):
            raise refuse(403, "forbidden", f"Permission denied on 'locations/{zone}'.")
        if f"{zone}/{body['name']}" in self.machines:
            raise refuse(409, "alreadyExists")
        kind = body["machineType"].removeprefix(f"zones/{zone}/machineTypes/")
        self._check_instance(body, kind, zone)
        failure = self.note_launch(kind, zone) or next(self.operation_failures, None)
        if not failure:
            user_data = {one["key"]: one["value"] for one in body["metadata"]["items"]}["user-data"]
            machine = Machine(f"{zone}/{body['name']}", body["labels"], zone, user_data, body)
            is_public = "accessConfigs" in body["networkInterfaces"][0]
            self.add(machine, is_public, gpus=int(kind.startswith("g")))
        self._by_request_id[zone, requestId] = operation = self._operation(failure)
        return operation

    def _check_instance(self, body, kind, zone):
        disk, scheduling = body["disks"][0]["initializeParams"], body["scheduling"]
        interface, is_spot = body["networkInterfaces"][0], "provisioningModel" in scheduling
        has_gpus = kind[0] in "ag" or "guestAccelerators" in body
        migrates = scheduling.get("onHostMaintenance", "MIGRATE") == "MIGRATE"
        _require(_NAME.fullmatch(kind), "machineType")
        _require(all(map(_NAME.fullmatch, body["tags"]["items"])), "tags")
        _require(len(body["labels"]) <= 64, "labels")
        _require(all(_LABEL.fullmatch(f"{k}={v}") for k, v in body["labels"].items()), "labels")
        _require(int(disk["diskSizeGb"]) >= int(disk["sourceImage"].rpartition("-")[2]), "disk")
        _require(("hyperdisk" in disk["diskType"]) or kind[1] != "4", "pd-balanced is unsupported")
        _require(("hyperdisk" not in disk["diskType"]) or kind[1] > "2", "hyperdisk is unsupported")
        _require(kind[1] < "3" or interface.get("nicType") == "GVNIC", "nicType")
        _require(f"/regions/{zone[:-2]}/" in interface["subnetwork"], "subnetwork")
        _require(not migrates or not (has_gpus or is_spot), "onHostMaintenance")
        _require(migrates or is_spot or not kind.startswith("e2"), "onHostMaintenance")
        _require(not is_spot or scheduling.get("automaticRestart") is False, "automaticRestart")
        _require("guestAccelerators" not in body or kind.startswith("n1"), "guestAccelerators")
        for policy in body.get("resourcePolicies", ()):
            _require(policy in self.policies and not kind.startswith(("e2", "n1")), "policy")

    def _shown(self, machine):
        if (state := self.read(machine)) is None:
            return None
        interface = {"networkIP": machine.private}
        if machine.public and state == "running":
            interface["accessConfigs"] = [{"natIP": machine.public}]
        return {
            "name": machine.request["name"],
            "labels": machine.tags,
            "status": _STATUSES.get(state, "TERMINATED"),
            "networkInterfaces": [interface],
        }

    def _instances_get(self, project, zone, instance):
        machine = self.machines.get(f"{zone}/{instance}")
        return _found(machine and self._shown(machine))

    def _instances_delete(self, project, zone, instance):
        _found(self.machines.get(f"{zone}/{instance}")).state = "leaving"
        return self._operation()

    def _instances_aggregatedList(self, project, filter, maxResults, pageToken=""):
        if project != PROJECT:
            raise refuse(403, "forbidden")
        _require(int(maxResults) <= 500, "maxResults")
        label = re.fullmatch(r'labels\.([\w-]+) = "(.*)"', filter).groups()
        ids = sorted(id_ for id_, one in self.machines.items() if label in one.tags.items())
        ids = [id_ for id_ in ids if id_ > pageToken]
        items = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for machine in map(self.machines.get, ids[:PAGE_SIZE]):
            if machine.place not in self.unreachable_zones and (shown := self._shown(machine)):
                scope = items.setdefault(f"zones/{machine.place}", {"instances": []})
                scope["instances"].append(shown)
        for zone in self.unreachable_zones:
            items[f"zones/{zone}"] = {"warning": {"code": "UNREACHABLE"}}
        return {"items": items, "nextPageToken": ids[PAGE_SIZE - 1] if ids[PAGE_SIZE:] else ""}

    def _images_getFromFamily(self, project, family):
        size = _found(IMAGE_FAMILIES.get((project, family)))
        link = f"projects/{project}/global/images/{family}-{size}"
        return {"selfLink": link, "diskSizeGb": str(size)}

    def _networks_get(self, project, network):
        names = _found(_NETWORKS.get((project, network)))
        links = [
            f"/projects/{project}/regions/{r}/subnetworks/{n}" for r in _REGIONS for n in names
        ]
        return {"subnetworks": links}

    def _firewalls_get(self, project, firewall):
        return _found(self.firewalls.get((project, firewall)))

    def _firewalls_insert(self, body, project):
        if (project, body["name"]) in self.firewalls:
            raise refuse(409, "alreadyExists")
        return self._firewalls_update(body, project, body["name"])

    def _firewalls_update(self, body, project, firewall):
        _require(("allowed" in body) != ("denied" in body), "allowed or denied")
        _require(body["network"].startswith(f"projects/{project}/"), "network")
        _require(all(map(_NAME.fullmatch, body["targetTags"])), "targetTags")
        self.firewalls[project, firewall] = body
        return self._operation()

    def _firewalls_list(self, project, filter, maxResults):
        names = [name for owner, name in self.firewalls if owner == project]
        return {"items": [{"name": name} for name in names if _matches(filter, name)]}

    def _firewalls_delete(self, project, firewall):
        _found(self.firewalls.pop((project, firewall), None))
        return self._operation()

    def _resourcePolicies_insert(self, body, project, region):
        path = f"projects/{project}/regions/{region}/resourcePolicies/{body['name']}"
        if self.policies.setdefault(path, body) is not body:
            raise refuse(409, "alreadyExists")
        return self._operation()

    def _resourcePolicies_aggregatedList(self, project, filter, maxResults):
        items = {}
        for path, policy in self.policies.items():
            scope = items.setdefault("/".join(path.split("/")[2:4]), {"resourcePolicies": []})
            scope["resourcePolicies"] += [policy] * _matches(filter, policy["name"])
        return {"items": items}

    def _resourcePolicies_delete(self, project, region, resourcePolicy):
        path = f"projects/{project}/regions/{region}/resourcePolicies/{resourcePolicy}"
        if any(path in one.request.get("resourcePolicies", ()) for one in self.machines.values()):
            raise refuse(400, "resourceInUseByAnotherResource")
        _found(self.policies.pop(path, None))
        return self._operation()


def _found(resource):
    if not resource:
        raise refuse(404, "notFound")
    return resource


def _matches(filter_, name):
    return bool(re.fullmatch(filter_.removeprefix("name eq "), name))
