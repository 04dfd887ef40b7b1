"""A proxy in front of moto that adds what moto lacks.

That is credentials, client tokens, the public images, placement groups, capacity and quota errors,
throttling, stale reads, small pages and addresses on loopback.
"""

import base64
import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

import httpx
import pytest

from skerry.offers.v1.offers_pb2 import Offer
from tests.clouds.stand_in import PAGE_SIZE, Machine, Refusal, StandIn
from tests.support.catalogs import row

ACCESS_KEY = "AKIASTANDIN"
IMAGE_GB = 75
PARAMETERS = {
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id": "gpu",  # noqa: E501
    "/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id": "cpu",
}
# The account allows only the actions that the manual's policy names.
_MANUAL = (Path(__file__).parents[2] / "docs/aws.md").read_text()
_FAILURES = {
    "outage": (503, "Unavailable"),
    "throttle": (503, "RequestLimitExceeded"),
    "forbidden": (403, "UnauthorizedOperation"),
    "capacity": (500, "InsufficientInstanceCapacity"),
    "quota": (400, "VcpuLimitExceeded"),
}
_SERVE = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable(logging.INFO)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def running_moto():
    pipe, environment = subprocess.PIPE, {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
    command = [sys.executable, "-c", _SERVE]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def moto():
    with running_moto() as url:
        yield url


def refuse(status, code, message="The stand-in says so.", headers=()):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Refusal(status, f"<Response><Errors>{error}</Errors></Response>".encode(), headers)


class Aws(StandIn):
    type = "aws"
    rows = (
        row("g6.xlarge", "us-east-1", "0.80", 4, 16, "L4:24:1"),
        row("g6.xlarge", "us-east-1", "0.30", 4, 16, "L4:24:1", spot=True),
        row("g6.xlarge", "us-west-2", "0.90", 4, 16, "L4:24:1"),
        row("m5.large", "us-east-1", "0.10", 2, 8),
    )
    offer = Offer(region="us-east-1", instance_type="g6.xlarge", gpu_count=1, disk_gb=100)
    other_offer = Offer(region="us-east-1", instance_type="m5.large", disk_gb=100)
    first_places = "us-east-1a", "us-east-1b"

    def __init__(self, folder, moto_url):
        self.credentials = {
            "access_key": ACCESS_KEY,
            "secret_key": "the-secret",
            "regions": ["us-east-1", "us-west-2"],
        }
        self._moto = httpx.Client(base_url=moto_url, timeout=60, trust_env=False)
        self._moto.post("/moto-api/reset")
        self._images, self._tokens = {}, {}
        # The tags of each, by name.
        self.placement_groups = {}
        self.regions_down = set()
        self.spot_prices = {"us-east-1a": "0.300000", "us-east-1b": "0.300000"}
        super().__init__(folder)

    def close(self):
        try:
            super().close()
        finally:
            self._moto.close()

    def wrong_credentials(self):
        return {"access_key": "AKIAWRONG"}

    def failure(self, kind):
        return refuse(*_FAILURES[kind], headers={"Retry-After": 7} if kind == "throttle" else ())

    def ec2(self, region="us-east-1"):
        """The account's owner's own client, which goes straight to moto."""
        import boto3

        keys = {"aws_access_key_id": "owner", "aws_secret_access_key": "owner"}
        return boto3.Session().client("ec2", region, endpoint_url=str(self._moto.base_url), **keys)

    def image(self, region, name):
        if (region, name) not in self._images:
            disk = {"DeviceName": "/dev/sda1", "Ebs.VolumeSize": IMAGE_GB}
            form = {f"BlockDeviceMapping.1.{key}": value for key, value in disk.items()}
            made = self._forward(region, {"Action": "RegisterImage", "Name": name, **form})
            self._images[region, name] = made.findtext("imageId")
        return self._images[region, name]

    def remove(self, machine):
        form = {"Action": "TerminateInstances", "InstanceId.1": machine.own_id}
        reply = self._forward(machine.place[:-1], form)
        super().remove(machine)
        return reply

    def answer(self, request):
        signed = re.search(
            r"Credential=(\w+)/\d+/([\w-]+)/", request.headers["Authorization"] or ""
        )
        if not signed or signed[1] != ACCESS_KEY:
            raise refuse(401, "AuthFailure", "AWS could not validate the access credentials")
        if (region := signed[2]) in self.regions_down:
            raise self.failure("outage")
        if request.headers["X-Amz-Target"] == "AmazonSSM.GetParameter":
            return self._parameter(region, json.loads(request.body)["Name"])
        self.fail_as_told()
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        if f'"ec2:{form["Action"]}"' not in _MANUAL:
            raise self.failure("forbidden")
        reply = getattr(self, f"_{form['Action']}", self._forward)(region, form)
        return 200, ElementTree.tostring(reply)

    def _forward(self, region, form):
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential=x/20300101/{region}/ec2/aws4_request",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        body = urlencode({"Version": "2016-11-15", **form})
        reply = self._moto.post("/", content=body, headers=headers)
        if reply.status_code != 200:
            assert reply.status_code < 500, (form, reply.text)
            raise Refusal(reply.status_code, reply.content)
        return ElementTree.fromstring(re.sub(r' xmlns="[^"]*"', "", reply.text).strip())

    def _parameter(self, region, name):
        if name not in PARAMETERS:
            return 400, b'{"__type": "ParameterNotFound"}'
        value = self.image(region, PARAMETERS[name])
        return 200, json.dumps({"Parameter": {"Name": name, "Value": value}}).encode()

    def _RunInstances(self, region, form):
        subnets = {"Action": "DescribeSubnets", "SubnetId.1": form["NetworkInterface.1.SubnetId"]}
        zone = self._forward(region, subnets).findtext(".//availabilityZone")
        if (token := (zone, form["ClientToken"])) in self._tokens:
            if self._tokens[token][0] != form:
                raise refuse(400, "IdempotentParameterMismatch")
            return self._tokens[token][1]
        user_data = base64.b64decode(form["UserData"])
        self._check(region, zone, form, user_data)
        if failure := self.note_launch(form["InstanceType"], zone, region):
            raise self.failure(failure)
        reply = self._forward(region, form)
        self._tokens[token] = form, reply
        own_id = reply.findtext(".//instanceId")
        machine = Machine(own_id, _tags(form), zone, user_data.decode(), form)
        is_public = form["NetworkInterface.1.AssociatePublicIpAddress"] == "true"
        self.add(machine, is_public, gpus=int(form["InstanceType"].startswith("g")))
        return _readdressed(reply, machine)

    def _check(self, region, zone, form, user_data):
        tags, group = _tags(form), form.get("Placement.GroupName")
        if form["ImageId"] not in [id_ for key, id_ in self._images.items() if key[0] == region]:
            raise refuse(400, "InvalidAMIID.NotFound")
        if int(form["BlockDeviceMapping.1.Ebs.VolumeSize"]) < IMAGE_GB:
            raise refuse(400, "InvalidBlockDeviceMapping")
        if len(user_data) > 16384 or len(form["ClientToken"]) > 64:
            raise refuse(400, "InvalidParameterValue")
        if any(len(k) > 127 or len(v) > 256 or k.startswith("aws:") for k, v in tags.items()):
            raise refuse(400, "InvalidParameterValue")
        if group and group not in self.placement_groups:
            raise refuse(400, "InvalidPlacementGroup.Unknown")
        is_elsewhere = any(one.place != zone for one in self._members(group))
        if group and (is_elsewhere or form["InstanceType"].startswith("t")):
            raise refuse(400, "InvalidParameterCombination")

    def _DescribeInstances(self, region, form):
        reply = self._forward(region, {**form, "MaxResults": PAGE_SIZE})
        reservations = reply.find("reservationSet")
        for reservation in list(reservations):
            own_id = reservation.findtext(".//instanceId")
            machine = next(one for one in self.made if one.own_id == own_id)
            _readdressed(reservation, machine)
            if own_id in self.machines:
                if (state := self.read(machine)) is None:
                    reservations.remove(reservation)
                reservation.find(".//instanceState/name").text = state
        return reply

    def _TerminateInstances(self, region, form):
        if machine := self.machines.get(form["InstanceId.1"]):
            return ElementTree.Element("Response") if machine.is_undying else self.remove(machine)
        return self._forward(region, form)

    def _DescribeSpotPriceHistory(self, region, form):
        items = "".join(
            f"<item><availabilityZone>{zone}</availabilityZone><spotPrice>{usd}</spotPrice>"
            f"<timestamp>{form['StartTime']}</timestamp></item>"
            for zone, usd in self.spot_prices.items()
        )
        return ElementTree.fromstring(f"<R><spotPriceHistorySet>{items}</spotPriceHistorySet></R>")

    def _CreatePlacementGroup(self, region, form):
        if form["GroupName"] in self.placement_groups:
            raise refuse(400, "InvalidPlacementGroup.Duplicate")
        assert form["Strategy"] == "cluster"
        self.placement_groups[form["GroupName"]] = _tags(form)
        return ElementTree.Element("CreatePlacementGroupResponse")

    def _DeletePlacementGroup(self, region, form):
        if self._members(form["GroupName"]):
            raise refuse(400, "InvalidPlacementGroup.InUse")
        del self.placement_groups[form["GroupName"]]
        return ElementTree.Element("DeletePlacementGroupResponse")

    def _DescribePlacementGroups(self, region, form):
        wanted, items = (form["Filter.1.Name"].removeprefix("tag:"), form["Filter.1.Value.1"]), ""
        for name, tags in self.placement_groups.items():
            if wanted in tags.items() and region in name:
                pairs = "".join(f"<i><key>{k}</key><value>{v}</value></i>" for k, v in tags.items())
                items += f"<i><groupName>{name}</groupName><tagSet>{pairs}</tagSet></i>"
        text = f"<Response><placementGroupSet>{items}</placementGroupSet></Response>"
        return ElementTree.fromstring(text.replace("i>", "item>"))

    def _members(self, group):
        machines = self.machines.values()
        return [one for one in machines if one.request.get("Placement.GroupName") == group]


def _tags(form):
    keys = [key for key in form if re.fullmatch(r"TagSpecification\.1\.Tag\.\d+\.Key", key)]
    return {form[key]: form[key.replace(".Key", ".Value")] for key in keys}


def _readdressed(reply, machine):
    """Moto's addresses look routable."""
    addresses = {"ipAddress": machine.public, "publicIp": machine.public}
    for element in reply.iter():
        if element.tag == "privateIpAddress" or element.tag in addresses:
            element.text = addresses.get(element.tag, machine.private)
        elif element.tag.lower().endswith("dnsname"):
            element.text = ""
    return reply
