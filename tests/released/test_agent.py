"""Runners outlive an upgrade, so today's shim must take over those of each release."""

import pytest

from skerry_agent.protocol import BUNDLE_NAME
from tests.agent.driver import Agent, build_bundle
from tests.released.hosts import unpack_agents
from tests.released.releases import releases
from tests.support.jobs import gate


@pytest.mark.parametrize("release", releases(), ids=lambda one: one.version)
def test_jobs_that_a_released_agent_began_go_on_under_todays(release, tmp_path):
    agent = Agent(tmp_path / "agent")
    (unpack_agents(release.agents, tmp_path / "released") / BUNDLE_NAME).replace(agent.bundle)
    agent.up()
    try:
        forgotten = agent.run("true")[0]["attempt_id"]
        agent.forget(forgotten)
        ending = agent.start_ready(f"echo ready; {gate(tmp_path / 'go')}; echo after; exit 3")
        endless = agent.start_ready("echo ready; sleep 600")
        old_shim = agent.shim()

        # The byte makes it another bundle even while the agent is unchanged.
        agent.bundle.write_bytes(b"\n" + build_bundle())
        agent.up()
        assert agent.shim() != old_shim
        (tmp_path / "go").touch()
        agent.stop(endless)
        agent.start("true", attempt_id=forgotten)

        assert (agent.exited(ending)["exit_code"], agent.output(ending)) == (3, b"ready\nafter\n")
        assert agent.exited(endless)["cause"] == "stopped"
        assert agent.states().keys() == {ending, endless}
    finally:
        agent.down()
    assert "Traceback" not in (agent.folder / "shim.log").read_text()
