import os

import pytest

from skerry_agent.dead_man import RESULT_SECONDS, Switch
from skerry_agent.folder import Folder
from skerry_agent.journal import Journal
from tests.agent.driver import start_of
from tests.support.waiting import until

HOUR = 3600


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "agent")
    folder.attempts.mkdir(parents=True)
    return folder


def test_with_no_agent_at_all_it_is_due_after_its_time(tmp_path):
    switch = Switch(tmp_path / "never-made", HOUR, now=5)

    assert [switch.is_due(now) for now in (5, HOUR + 4, HOUR + 5)] == [False, False, True]


def test_each_contact_starts_the_time_again_whatever_the_machines_clock_says(folder):
    switch = Switch(folder.root, HOUR, now=0)
    folder.contact.touch()
    for hour, clock in enumerate([9e9, 5, 1e9], 1):
        os.utime(folder.contact, (clock, clock))
        assert not switch.is_due(hour * HOUR)

    assert switch.is_due(4 * HOUR)


def test_a_job_holds_it_off_for_good_and_its_result_for_a_day(folder):
    switch, journal = Switch(folder.root, HOUR, now=0), Journal(folder.attempts / "a")
    journal.create({"boot_id": "", "now_us": 0})
    for day in range(5):
        os.utime(journal.directory / "journal", (day, day))
        assert not switch.is_due(ended := day * 2 * RESULT_SECONDS)

    assert not switch.is_due(ended + RESULT_SECONDS - 1)
    assert switch.is_due(ended + RESULT_SECONDS)


def test_calls_to_a_real_shim_and_a_real_job_with_no_shim_each_hold_it_off(own_agent):
    switch = Switch(own_agent.folder, HOUR, now=0)
    own_agent.host()
    assert [switch.is_due(now) for now in (0, HOUR)] == [False, True]

    until(lambda: own_agent.host() and not switch.is_due(HOUR))
    until(lambda: own_agent.send() == {} and not switch.is_due(2 * HOUR), "any call to count")

    assert own_agent.send([start_of("sleep 1000")]) == {}
    own_agent.shim().kill()
    for days in (2, 4, 6):
        until(lambda days=days: not switch.is_due(days * RESULT_SECONDS), "a heartbeat")
