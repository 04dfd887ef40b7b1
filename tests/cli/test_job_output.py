import sys

from skerry.runs.v1.runs_pb2 import LogChunk
from skerry_cli.job_output import JobOutput


def test_a_gap_is_declared_beside_the_bytes_and_not_among_them(capfdbinary):
    chunks = [LogChunk(data=b"head\xff"), LogChunk(offset=105, dropped_bytes=100, data=b"tail")]

    JobOutput(sys.stdout).copy(chunks)

    out, err = capfdbinary.readouterr()
    assert out == b"head\xfftail"
    assert err.startswith(b"Warning: 100 bytes were dropped")
