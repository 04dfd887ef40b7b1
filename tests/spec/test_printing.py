"""A printed spec reads back as the same spec."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import to_yaml, validate
from skerry_spec.keys import fields_by_key
from skerry_spec.kinds import KEYS_BY_TYPE
from tests.spec import strategies
from tests.spec.samples import FULL_SPEC, seeded, spec_of


@pytest.mark.parametrize("kind", KEYS_BY_TYPE)
@seeded(100)
@given(data=st.data())
def test_printing_and_reading_gives_the_same_spec(kind, data):
    others = {"fleet": strategies.fleets(), "budget": strategies.budgets}
    spec = data.draw(others[kind] if kind in others else strategies.runs(kind))
    validate(spec)
    assert spec_of(to_yaml(spec)) == spec


def test_the_strategies_cover_every_key():
    assert {"type", *strategies.RUN} == fields_by_key(RunSpec.DESCRIPTOR).keys()
    assert {"type", *strategies.FLEET} == fields_by_key(FleetSpec.DESCRIPTOR).keys()


def test_a_spec_is_printed_as_a_person_would_write_it():
    assert to_yaml(FULL_SPEC) == (
        "type: task\n"
        "name: train\n"
        "commands:\n"
        "  - 'echo \"état: prêt\"'\n"
        "  - |\n"
        "    for i in 1 2; do\n"
        "      echo $i\n"
        "    done\n"
        "env:\n"
        "  - GREETING=héllo 世界 🙂\n"
        "  - RATE=1.10\n"
        "working_dir: /srv/données\n"
        "resources:\n"
        "  cpu: arm:2..8\n"
        "  memory: 512MB..1GB\n"
        "max_duration: 1h30m\n"
        "stop_duration: 30s\n"
    )


def test_uploads_are_left_out():
    spec = RunSpec(type=1, commands=["a"], files=[{"local_path": "b", "upload": "digest"}])
    assert to_yaml(spec).endswith("files:\n  - b\n")
