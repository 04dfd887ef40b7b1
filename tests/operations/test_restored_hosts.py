"""An SSH host's jobs go on, or end, between a backup and its restore."""

from datetime import UTC, datetime

import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.fleets import SshFleet
from tests.support.jobs import gate
from tests.support.sshd import Sshd
from tests.support.system import NO_DOCKER, System, last_attempt, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys


def test_a_job_that_its_host_still_has_goes_on_and_one_that_it_forgot_ends(tmp_path):
    file, early, late = tmp_path / "backup", tmp_path / "early", tmp_path / "late"
    with Sshd(env=NO_DOCKER) as host:
        with System(tmp_path / "old", "local_fleet: off") as old:
            (fleet := SshFleet(old, host)).apply()
            forgotten = old.start(task(gate(early)))
            kept = old.start(task(gate(late), "echo finished"))
            old.skerry("backup", file)
            backed_up_by = datetime.now(UTC)
            early.touch()
            old.finish(forgotten)
            until(lambda: len(list((host.agent_dir / "attempts").iterdir())) == 1)
        new = System(tmp_path / "new")
        (new.home / "config.yml").unlink()
        assert b"connects to 1 host (0 rented)" in new.skerry("restore", file).stdout

        with new:
            ended = last_attempt(new.finish(forgotten))
            assert ended.reason == api.ATTEMPT_REASON_INTERRUPTED
            assert ended.end_time.ToDatetime(UTC) <= backed_up_by
            assert new.client.get_fleet(fleet.name).instances[0].job_count == 1
            late.touch()
            assert new.finish(kept).status == api.RUN_STATUS_DONE
            assert new.log(kept) == b"finished\n"
            assert new.logged_errors() == []
