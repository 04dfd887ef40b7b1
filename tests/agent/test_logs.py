import random
import resource

from hypothesis import given
from hypothesis import strategies as st

from skerry_agent.output import fair_shares
from tests.agent.driver import kill, new_id


def stored_bytes(agent, attempt_id) -> int:
    return sum(path.stat().st_size for path in agent.attempt_folder(attempt_id).glob("log.*"))


def read_all(agent, attempt_id, max_bytes=1 << 22) -> list[tuple[int, bytes]]:
    pieces, offset = [], 0
    while piece := agent.read({attempt_id: offset}, max_bytes).get(attempt_id):
        pieces.append(piece)
        offset = piece[0] + len(piece[1])
    return pieces


def test_output_is_byte_exact_up_to_the_last_word_of_a_signal_handler(agent):
    attempt_id = agent.start_ready(
        r"""trap 'printf "\rbye\xc3"; exit 0' TERM; sleep 600 & printf '\xff\0\r\nready'; wait"""
    )
    agent.stop(attempt_id)

    state = agent.exited(attempt_id)

    assert agent.output(attempt_id) == b"\xff\0\r\nready\rbye\xc3"
    assert (state["cause"], state["exit_code"], state["log_size"]) == ("stopped", 0, 14)


def test_a_reader_driven_by_events_alone_gets_every_byte(agent, tmp_path):
    content = random.Random(1).randbytes(20 << 20)
    (tmp_path / "content").write_bytes(content)
    received = bytearray()

    with agent.events() as events:
        attempt_id = agent.start(f"cat {tmp_path}/content; sleep 600")
        while (had := len(received)) < len(content):
            events.wait(attempt_id, lambda state, had=had: state["log_size"] > had)
            offset, data = agent.read({attempt_id: len(received)}, 700_001)[attempt_id]
            assert offset == len(received)
            received += data

    assert received == content
    assert stored_bytes(agent, attempt_id) <= 4 << 20


def test_past_the_limit_the_head_and_tail_are_kept_and_the_gap_shows(agent, tmp_path):
    content, half = random.Random(2).randbytes(3_000_001), 100_003
    (tmp_path / "content").write_bytes(content)
    attempt_id = agent.start(f"cat {tmp_path}/content", log_limit_bytes=2 * half)
    assert agent.exited(attempt_id)["log_size"] == len(content)
    assert stored_bytes(agent, attempt_id) < 2.1 * half

    head, (tail_offset, tail) = read_all(agent, attempt_id)

    assert head == (0, content[:half])
    assert tail == content[tail_offset:] and len(tail) >= half
    assert stored_bytes(agent, attempt_id) == 0
    assert agent.states()[attempt_id]["log_acked"] == len(content)


def test_a_flood_that_nobody_reads_makes_one_event_and_blocks_nothing(agent):
    with agent.events() as events:
        attempt_id = agent.start("head -c 100000000 /dev/zero", log_limit_bytes=1 << 20)
        state = events.exited(attempt_id)

    assert (state["exit_code"], state["log_size"]) == (0, 100_000_000)
    # Running, growing, exited.
    assert sum(state["attempt_id"] == attempt_id for state in events.history) <= 3
    assert stored_bytes(agent, attempt_id) < 1.1 * (1 << 20)


def test_reads_share_the_budget_and_skip_what_has_nothing(agent):
    small, large, larger, silent = (
        agent.run(f"head -c {size} /dev/zero")[0]["attempt_id"] for size in (10, 5000, 9000, 0)
    )

    pieces = agent.read(dict.fromkeys([larger, new_id(), large, silent, small], 0), max_bytes=1010)

    assert {key: len(data) for key, (_, data) in pieces.items()} == {
        larger: 500,
        large: 500,
        small: 10,
    }


@given(st.lists(st.integers(0, 1000), max_size=20), st.integers(0, 5000))
def test_shares_use_the_whole_budget_evenly(wants, total):
    shares = fair_shares(wants, total)

    assert sum(shares) == min(total, sum(wants))
    for share, want in zip(shares, wants, strict=True):
        assert share == want or max(shares) - 1 <= share < want


def test_reading_resumes_after_a_restart_from_what_was_acknowledged(own_agent, tmp_path):
    attempt_id = own_agent.start_ready(
        "mkfifo go; printf ready; cat go; sleep 600", working_dir=str(tmp_path)
    )
    assert own_agent.read({attempt_id: 10**9}) == {}
    kill(own_agent.shim())
    own_agent.up()

    with own_agent.events() as events:
        assert events.states[attempt_id]["log_acked"] == 5
        (tmp_path / "go").write_text("more")
        events.wait(attempt_id, lambda state: state["log_size"] == 9)

    assert own_agent.read({attempt_id: 5}) == {attempt_id: (5, b"more")}


def test_output_that_the_disk_refuses_is_a_gap_and_the_job_goes_on(agent, tmp_path):
    attempt_id = agent.start_ready(
        "mkfifo go; echo $PPID ready; cat go; exit 4", working_dir=str(tmp_path)
    )
    (runner,) = agent.printed_processes(attempt_id)
    before = agent.output(attempt_id)
    # Each segment now fills up at 5,000 bytes, and loses the rest of what was being written.
    runner.rlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    content = before + random.Random(3).randbytes(300_000)

    (tmp_path / "go").write_bytes(content[len(before) :])
    state = agent.exited(attempt_id)

    assert (state["exit_code"], state["log_size"]) == (4, len(content))
    pieces = read_all(agent, attempt_id)
    assert all(data == content[offset : offset + len(data)] for offset, data in pieces)
    assert sum(len(data) for _, data in pieces) < len(content)
    assert pieces[-1][0] + len(pieces[-1][1]) == len(content)


def test_an_empty_piece_declares_that_the_end_is_lost(agent):
    attempt_id = agent.run("echo gone")[0]["attempt_id"]
    (agent.attempt_folder(attempt_id) / "log.0").unlink()
    assert read_all(agent, attempt_id) == [(5, b"")]
