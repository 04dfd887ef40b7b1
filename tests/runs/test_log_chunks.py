from hypothesis import given
from hypothesis import strategies as st

from skerry_runs.log_chunks import CHUNK_BYTES, Chunk, cut, join

OUTPUT = bytes(range(200))
spans = st.lists(st.tuples(st.integers(0, 199), st.integers(1, 60)), max_size=12)


def test_a_piece_is_cut_at_the_end_of_the_head_and_at_the_chunk_size():
    head = 32 * CHUNK_BYTES
    chunks = cut(Chunk(head - 100, bytes(CHUNK_BYTES + 200)), stored_end=head - 90, head_end=head)

    assert [len(chunk.data) for chunk in chunks] == [90, CHUNK_BYTES, 100]


def test_output_lost_at_the_very_end_is_a_gap():
    stored = [Chunk(0, b"ab"), *cut(Chunk(9, b""), stored_end=2, head_end=100)]

    assert list(join(stored, 0)) == [Chunk(0, b"ab"), Chunk(9, b"")]


@given(spans, st.integers(0, 200))
def test_a_reader_gets_each_stored_byte_once_and_in_order(pieces, offset):
    stored, end = [], 0
    for start, length in pieces:
        for chunk in cut(Chunk(start, OUTPUT[start : start + length]), end, head_end=50):
            stored.append(chunk)
            end = chunk.end

    sent = list(join([chunk for chunk in stored if chunk.end > offset], offset))

    kept = b"".join(chunk.data for chunk in stored)
    assert b"".join(chunk.data for chunk in sent) == bytes(
        sorted(b for b in set(kept) if b >= offset)
    )
    assert all(chunk.data == OUTPUT[chunk.start : chunk.end] for chunk in sent)
