"""A spot machine's notice. The metadata service is a stand-in on loopback."""

import contextlib
import json

import pytest

from skerry_agent.folder import Folder
from tests.agent.driver import EventStream, start_of
from tests.clouds.stand_in import Web
from tests.support.waiting import until


@pytest.fixture
def answers():
    """What the metadata service says next. The last one stands."""
    return [(200, b"FALSE")]


@pytest.fixture
def agent(make_agent, answers):
    agent = make_agent()
    with contextlib.closing(Web(lambda _: answers.pop(0) if answers[1:] else answers[0])) as web:
        settings = {"cloud": "gcp", "address": web.url.removeprefix("http://")}
        Folder(agent.folder).notice_settings.write_text(json.dumps(settings))
        agent.up()
        yield agent


def test_a_notice_ends_jobs_within_their_stop_duration_and_those_that_come_late(agent, answers):
    deaf, late = start_of("trap '' TERM; sleep 1000", stop_duration_ms=100), start_of("sleep 1000")
    with agent.connect() as connection:
        events = EventStream(connection)
        agent.send([deaf])
        events.running(deaf["attempt_id"])

        answers.append((200, b"TRUE"))

        ended = [events.exited(deaf["attempt_id"])]
        agent.send([late])
        ended.append(events.exited(late["attempt_id"]))
    assert [state["cause"] for state in ended] == ["interrupted"] * 2
    assert all("provider is taking that back" in state["message"] for state in ended)
    assert agent.host()["has_notice"]


def test_a_metadata_service_that_fails_is_no_notice_and_is_asked_again(agent, answers):
    answers.extend([(503, b"TRUE"), None, (200, b"FALSE"), (200, b"FALSE")])
    until(lambda: len(answers) == 1)
    assert not agent.host()["has_notice"]

    answers.append((200, b"TRUE"))

    until(lambda: agent.host()["has_notice"])
    assert (agent.folder / "shim.log").read_text().count("Cannot ask for a spot notice") >= 1
