"""Plays the story, and keeps its backup, its answers and its hosts' agents.

It runs in namespaces of its own, where the host name, the boot ID and the paths are made up.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path

from skerry_agent.journal import Journal
from skerry_embedded import packages
from skerry_embedded.backup.archive import DATABASE
from tests.released import hosts, story
from tests.released.answers import front_door
from tests.released.questions import Interview
from tests.released.releases import Release
from tests.support.services import SCHEMAS
from tests.support.system import System
from tests.support.tools import REPOSITORY
from tests.support.waiting import until

STAGE = Path("/srv")
# The story must give every other table a row.
MAY_BE_EMPTY = {
    "fleets.doubts",  # Only a restore fills it.
    *("gateway.gateways", "gateway.route_views"),  # Leases of the replicas of `serve`.
    *(f"{schema}.work" for schema in SCHEMAS),
}
_DISGUISE = f"""
mount -t tmpfs stage {STAGE}
hostname example-host
echo 00000000-0000-4000-8000-000000000000 > {STAGE}/boot_id
mount --bind {STAGE}/boot_id /proc/sys/kernel/random/boot_id
ip link set lo up
TMPDIR={STAGE} exec "$@"
"""


def record_in_namespaces(release):
    if os.geteuid() != 0 or REPOSITORY.is_relative_to(STAGE):
        sys.exit(f"Recording needs root for its namespaces, and a clone that is not in {STAGE}.")
    programs = packages.ensure_installed(packages.POSTGRESQL)
    packages.ensure_installed(packages.VALKEY)  # There is no network in there.
    command = ["unshare", "--mount", "--uts", "--net", "sh", "-ec", _DISGUISE, "sh"]
    if subprocess.run([*command, sys.executable, "-m", __name__, release.folder]).returncode:
        sys.exit("The story could not be played to its end, so nothing is recorded.")
    stored = _all_that_is_stored(release, programs)
    own = [REPOSITORY, sys.base_prefix, f"{Path.home()}/"]
    if found := [str(word) for word in own if os.fsencode(word) in stored]:
        sys.exit(f"The recording has paths of this machine: {found}.")


def _all_that_is_stored(release, programs):
    with zipfile.ZipFile(release.backup) as backup, tarfile.open(release.agents) as agents:
        files = [backup.read(name) for name in backup.namelist() if name != DATABASE]
        files += [agents.extractfile(one).read() for one in agents if one.isfile()]
        command = [programs / "pg_restore", "--file=-"]
        rows = subprocess.check_output(command, input=backup.read(DATABASE))
    packed = [bytes.fromhex(digits.decode()) for digits in re.findall(rb"\\x([0-9a-f]+)", rows)]
    return b"\n".join([*files, rows, *packed, release.answers.read_bytes()])


def _empty_tables(system):
    names = system.sql("SELECT schemaname || '.' || relname FROM pg_stat_user_tables")
    return {name for (name,) in names if not system.sql(f"SELECT FROM {name} LIMIT 1")}


def _record(release):
    home, go = STAGE / "skerry", STAGE / "go"
    with hosts.host("own") as own, hosts.host("rented") as rented:
        with System(home, story.furnish(home)) as system, front_door(system) as door:
            team = story.Story(system, STAGE)
            interview = Interview(door, team.tokens)
            team.form_a_team()
            team.make_fleets(interview, own, rented)
            team.finish_runs(interview)
            settled_time = datetime.now(UTC)
            team.leave_runs_active(go)
            interview.cover_all(settled_time)
            system.skerry("backup", release.backup)
            empty = _empty_tables(system) - MAY_BE_EMPTY
            assert not empty, f"Have the story put a row in {sorted(empty)}."
            assert system.logged_errors() == []
        # While the server is away, one host's job ends and the other host loses its power.
        go.touch()
        journals = [Journal(folder) for folder in (own.agent_dir / "attempts").iterdir()]
        until(lambda: all(journal.ending.read() for journal in journals), "the job's end")
        own.power_off()
        rented.power_off()
        folders = {"own": own.agent_dir, "rented": rented.agent_dir, "local": home / "local-agent"}
        hosts.pack_agents(release.agents, folders)
    release.backup.chmod(0o644)
    answers = ",\n".join(map(json.dumps, interview.answers))
    tokens = json.dumps(team.tokens, indent=2)
    release.answers.write_text(f'{{"test_tokens": {tokens},\n"answers": [\n{answers}\n]}}\n')


if __name__ == "__main__":
    _record(Release(Path(sys.argv[1])))
