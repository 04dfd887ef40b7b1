import pytest

from skerry_chassis.sealing import Sealer, WrongKey


def test_a_sealed_value_opens_only_with_its_key_and_in_its_row():
    sealer = Sealer(b"k" * 32)
    sealed = sealer.seal(b"marker", "row-1")

    assert b"marker" not in sealed
    assert sealed != sealer.seal(b"marker", "row-1")
    assert sealer.open(sealed, "row-1") == b"marker"
    with pytest.raises(WrongKey):
        sealer.open(sealed, "row-2")
    with pytest.raises(WrongKey):
        Sealer(b"x" * 32).open(sealed, "row-1")
