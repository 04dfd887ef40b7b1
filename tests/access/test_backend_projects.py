"""Backends that are limited to projects."""

import pytest
import yaml

from skerry import Client
from skerry.fleets.v1.fleets_pb2 import INSTANCE_STATUS_IDLE
from skerry.offers.v1.offers_pb2 import REJECTION_REASON_BACKEND_CLOSED
from skerry_chassis.backends import BackendSettings
from skerry_embedded.config import read_config
from skerry_embedded.errors import ConfigError
from skerry_offers.search import Search
from tests.access.team import refused
from tests.offers.tables import FAR, search_of, wanted
from tests.support.catalogs import row
from tests.support.provider import ExampleProvider
from tests.support.system import System, task
from tests.support.waiting import until

CLOSED = "is not open to project main"


def projects_of(tmp_path, text):
    entry = f"backends:\n  - type: aws\n    projects: {text}\n"
    (tmp_path / "config.yml").write_text(entry)
    return read_config(tmp_path / "config.yml").backends[0].projects


def test_projects_are_a_list_or_one_name(tmp_path):
    assert projects_of(tmp_path, "[main, Lab]") == ("main", "lab")
    assert projects_of(tmp_path, "lab") == ("lab",)


@pytest.mark.parametrize("text", ["", "[]", "null", "''", "a, b", "[main, '*']", "{lab: yes}"])
def test_a_limit_that_is_blank_or_unclear_never_means_all_projects(tmp_path, text):
    with pytest.raises(ConfigError, match=r"3.*projects"):
        projects_of(tmp_path, text)


def test_a_miss_blames_the_limit_only_when_it_is_the_cause_and_shows_nothing_closed():
    closed = [row("hidden-1", "hidden-region", 1, 8, 64, "H100:80:1")]
    far = [row("plain-1", "far-region", 2, 8, 64, "T4:16:1")]
    lab = BackendSettings("lab", "command", "", projects=["lab"])
    search = Search(search_of(closed, far).filters, {}, (), backends=[lab, FAR])

    def miss(**keys):
        rows, found = search.find(wanted(**keys), "main")
        assert not rows and "hidden" not in found.message
        return found.message

    assert search.find(wanted(gpu="H100"), "lab")[0]
    assert search.find(wanted(), "main")[0].bit_count() == 1
    assert CLOSED in miss(gpu="H100")
    assert "open to project main" in miss(backends=["lab"], gpu="T4")
    assert "The nearest is plain-1" in miss(gpu="8")
    assert "The catalogs have far-region." in miss(regions=["moon"])
    assert "They have T4." in miss(gpu="A100")


def test_only_its_projects_see_and_rent_and_a_machine_goes_back_after_the_limit_changes(tmp_path):
    def config(*projects):
        backends = [{**provider.entry, "projects": list(projects)}]
        return yaml.safe_dump({"local_fleet": "off", "backends": backends})

    with (
        ExampleProvider(tmp_path / "provider") as provider,
        System(tmp_path / "home", config("lab")) as system,
    ):
        main = system.client
        main.create_project("lab")
        fleet = "{type: fleet, name: pool, nodes: 1}"
        with Client(system.address, system.token, "lab") as lab:
            assert lab.list_offers().offers
            assert [one.name for one in lab.list_backends()] == ["example"]
            listing, plan = main.list_offers(), main.plan_run(task("true"))
            assert (main.list_backends(), CLOSED in listing.miss.message) == ([], True)
            assert listing.miss.reason == REJECTION_REASON_BACKEND_CLOSED
            assert "example" not in f"{listing} {plan}"
            assert CLOSED in system.skerry("offers").stderr.decode()

            main.apply_fleet(fleet)
            lab.apply_fleet(fleet)
            for plan in (main.plan_fleet(fleet), main.plan_run(task("true"))):
                (rejection,) = plan.rejections
                assert (rejection.reason, list(plan.offers)) == (
                    REJECTION_REASON_BACKEND_CLOSED,
                    [],
                )
                assert CLOSED in rejection.message
            with refused("NO_FLEET_FITS") as refusal:
                main.apply_run(task("true"))
            assert CLOSED in refusal.value.message

            def statuses():
                return [one.status for one in lab.get_fleet("pool").instances]

            until(lambda: statuses() == [INSTANCE_STATUS_IDLE], "the machine")
            assert (len(provider.calls("create")), list(main.get_fleet("pool").instances)) == (
                1,
                [],
            )
        main.delete_fleet("pool")

        system.down()
        system.configure(config("main"))
        system.up()
        with Client(system.address, system.token, "lab") as lab:
            (backend,) = lab.list_backends()
            assert (backend.instance_count, "closed to project lab" in backend.message) == (1, True)
            lab.delete_fleet("pool", instance="0")
            until(lambda: not lab.get_fleet("pool").instances, "the machine to go")
            assert (provider.machines(), lab.list_backends()) == ({}, [])
            assert "not open to project lab" in lab.plan_fleet(fleet).rejections[0].message
        assert len(provider.calls("create")) == 1
        assert system.logged_errors() == []
