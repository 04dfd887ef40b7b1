"""Each guard of `make lint` refuses a break, and lets an addition through."""

import inspect
import shutil

import click
import pytest

import skerry
from skerry_cli.commands.offers import offers
from skerry_cli.commands.wait import wait
from skerry_cli.main import COMMANDS
from skerry_embedded import backend_config, config
from skerry_spec.kinds import KEYS_BY_TYPE
from skerry_spec.variables import OWN_VARIABLES
from tests.released import protos, surface
from tests.released.releases import releases
from tests.support.tools import REPOSITORY

LAST = releases()[-1]
PUBLIC, INTERNAL = "runs/v1/runs.proto", "common/v1/internal.proto"


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        (PUBLIC, "bool active_only = 2;", "bool only_active = 2;", "only_active"),
        (PUBLIC, "bool active_only = 2;", "reserved 2;", "active_only"),
        (PUBLIC, "bool active_only = 2;", "bool active_only = 2; bool mine = 999;", None),
        (INTERNAL, "bool is_scraped = 5;", "bool is_scraped = 999;", "is_scraped"),
        (INTERNAL, "bool is_scraped = 5;", "string is_scraped = 5;", "is_scraped"),
        (INTERNAL, "rpc RecordAuditEvents(", "rpc NoteAuditEvents(", "RecordAuditEvents"),
        (INTERNAL, "bool is_scraped = 5;", "bool has_metrics = 5;", None),
    ],
)
def test_protos(tmp_path, file, old, new, complaint):
    shutil.copytree(REPOSITORY / "proto", tmp_path / "proto")
    for name in protos.CONFIGURATIONS:
        shutil.copy(REPOSITORY / name, tmp_path)
    path = tmp_path / "proto/skerry" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))

    found = protos.broken(LAST.protos, tmp_path)

    assert any(complaint in line for line in found) if complaint else found == []


def broken():
    return surface.broken(LAST.surface.read_text().splitlines(), surface.surface())


def test_commands_and_flags(monkeypatch):
    monkeypatch.setattr(offers, "params", [*offers.params, click.Option(["--colour"])])
    assert broken() == []

    monkeypatch.delitem(COMMANDS, "down")
    monkeypatch.setattr(offers, "params", [one for one in offers.params if one.name != "spot"])
    monkeypatch.setattr(wait, "params", [*wait.params, click.Option(["--why"], required=True)])
    assert broken() == [
        "is gone: skerry down",
        "is gone: skerry offers --spot",
        "is new: skerry wait needs --why",
    ]


def test_the_python_client(monkeypatch):
    result = inspect.signature(skerry.Client.stop_run).return_annotation

    def with_stop_run(method):
        method.__annotations__["return"] = result
        monkeypatch.setattr(skerry.Client, "stop_run", method)
        return [line.replace("python Client.stop_run ", "") for line in broken()]

    assert with_stop_run(lambda self, name="", abort=False, why="": None) == []
    assert with_stop_run(lambda self, name, abort=True: None) == [
        "is gone: has the default abort=False"
    ]
    assert with_stop_run(lambda self, name, why, abort=False: None) == [
        "is gone: takes abort as argument 2",
        "is new: needs why",
    ]
    monkeypatch.setattr(skerry, "__all__", set(skerry.__all__) - {"TlsError"})
    assert "is gone: python skerry.TlsError is a kind of SkerryError" in broken()


def test_the_keys_of_files(monkeypatch):
    monkeypatch.setattr(config, "KEYS", set(config.KEYS) - {"log_limit"})
    monkeypatch.setitem(config.SECTIONS, "tls", ("cert", "key"))
    monkeypatch.delitem(backend_config.TYPES, "lambda")
    monkeypatch.setitem(KEYS_BY_TYPE, "task", KEYS_BY_TYPE["task"] - {"max_cost"})

    assert set(broken()) >= {
        "is gone: config.yml log_limit",
        "is gone: config.yml tls.ca",
        "is gone: config.yml backends[lambda].api_key",
        "is gone: file task.max_cost",
    }


def test_every_variable_that_a_job_sees_is_in_the_manual_and_so_is_held():
    own = {f"variable {name}" for name in OWN_VARIABLES if name.startswith("SKERRY_")}

    assert own - set(surface.variables()) == set()
