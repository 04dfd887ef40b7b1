"""Searches over made-up catalogs, and random constraints to put to them."""

import random

import yaml
from hypothesis import strategies as st

import skerry_spec
from skerry.offers.v1.internal_pb2 import MatchOffersRequest
from skerry.offers.v1.offers_pb2 import Constraints
from skerry_chassis.backends import BackendSettings
from skerry_offers.filters import Filters
from skerry_offers.reading import read_catalog
from skerry_offers.search import Search
from skerry_offers.table import Table
from tests.support.catalogs import catalog_csv, row, small_rows

LAB = BackendSettings("lab", "command", "lab.csv")
FAR = BackendSettings("far", "catalog", "far.csv")


def search_of(rows=None, far=(), marks=None, unread=(), backend=LAB):
    parts = [(backend, small_rows() if rows is None else rows), (FAR, far)]
    table = Table([(one, read_catalog(catalog_csv(its))) for one, its in parts if its])
    return Search(Filters(table), marks or {}, unread)


def varied_rows(seed, count):
    chance = random.Random(seed)
    models = ["T4:16", "L4:24", "A100:40", "A100:80", "H100:80", "MI300X:192", "Odd:"]
    places = ["us-east-1", "eu-west-1", "us-central1-a", "us-central1-b"]
    for number in range(count):
        gpu = f"{chance.choice(models)}:{chance.choice([1, 2, 3, 4, 8])}" * (number % 3 > 0)
        yield row(
            f"m{number % 60}",
            chance.choice(places),
            chance.choice([0.5, 3, round(chance.uniform(0.01, 30), 4)]),
            chance.choice([0.5, 1, 2, 4, 8, 12, 48, 96]),
            chance.choice([0.6, 7.5, 8, 15, 64, 250, 1000]),
            gpu,
            chance.random() < 0.4,
            disk_size=chance.choice(["", "", 50, 100, 1000]),
            cpu_arch=chance.choice(["x86", "x86", "arm"]),
        )


def wanted(**keys):
    """From keys as a file has them, with those of `resources` among them."""
    resources = {key: keys.pop(key) for key in ("gpu", "cpu", "memory", "disk") if key in keys}
    text = yaml.safe_dump({"type": "fleet", "nodes": 1, "resources": resources, **keys})
    spec = skerry_spec.read_text(text, "test", {})[0].spec
    return Constraints(
        **{name: getattr(spec, name) for name in Constraints.DESCRIPTOR.fields_by_name}
    )


def match_request(run, fleet, blocks=1, limit=1000, outside_limit=0):
    demand = {"run": run, "limit": limit, "outside_limit": outside_limit}
    return MatchOffersRequest(
        fleets=[{"constraints": fleet, "blocks": blocks}],
        demands=[{**demand, "candidates": [{"fleet": 0, "listed": True}]}],
    )


def match(search, run, fleet=None, blocks=1, limit=1000):
    request = match_request(run, fleet or Constraints(), blocks, limit)
    return search.answer(request).demands[0].candidates[0]


def _sometimes(**choices):
    """Each key is mostly left out, or hardly anything would ever fit."""
    drawn = {key: st.sampled_from([None] * 3 * len(one) + one) for key, one in choices.items()}
    return st.fixed_dictionaries(drawn).map(lambda d: {k: v for k, v in d.items() if v is not None})


_GPUS = [
    *("0", "1", "2", "8", "0..", "0..1", "2..4", "T4", "h100", "H100,A100:1..", "amd", "nvidia:4"),
    *("24GB..", "..40GB:2..", "80GB", {"total_memory": "100GB.."}, {"total_memory": "30GB..170GB"}),
    *({"compute_capability": 8.0}, {"count": "0..", "name": "T4", "total_memory": "..32GB"}),
]
KEYS = _sometimes(
    gpu=_GPUS,
    cpu=["1", "2..", "0.5", "..8", "4..16", "arm", "x86:12..", "48.."],
    memory=["8GB", "1GB..", "..64GB", "100GB..", "15GB..250GB"],
    disk=["50GB", "200GB..", "..60GB", "100GB..500GB"],
    backends=[["lab"], ["command"], ["far", "lab"], ["far"]],
    regions=[["us-east-1"], ["EU-west-1", "us-central1"], ["us-central1"]],
    availability_zones=[["us-east-1a"], ["us-east-1b", "us-east-1a"], ["us-central1-a"]],
    instance_types=[[f"m{n}" for n in range(0, 60, step)] for step in (2, 3)],
    max_price=[0.5, 3, 20],
)
CONSTRAINTS = st.builds(
    lambda keys, market: wanted(**keys, **market),
    KEYS,
    st.sampled_from([{}, {"spot_policy": "spot"}, *[{"spot_policy": "auto"}] * 3]),
)
