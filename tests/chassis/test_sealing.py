from base64 import b64encode, urlsafe_b64encode
from dataclasses import replace

import pytest
from sqlalchemy import text

from skerry_chassis.key_file import KeyFile, format_keys, read_keys, successor
from skerry_chassis.resealing import Tally, reseal
from skerry_chassis.sealing import Sealer, WrongKey
from skerry_chassis.times import utc_now
from skerry_runs.sealed_columns import SEALED
from skerry_runs.secret_store import Secret, SecretStore

OLD = b"\xfb\xff" * 16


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


def test_the_first_key_of_a_file_seals_all_open_and_digests_outlast_a_rotation(tmp_path):
    (path := tmp_path / "keys").write_text(format_keys([OLD]))
    sealer, new = Sealer(KeyFile(path)), successor(OLD)
    before, digest = sealer.seal(b"before", "row"), Sealer(OLD).digest(b"spec")

    path.write_text(format_keys([new, OLD]))
    after = sealer.seal(b"after", "row")
    assert (sealer.open(before, "row"), Sealer(new).open(after, "row")) == (b"before", b"after")
    assert (sealer.is_current(before, "row"), sealer.is_current(after, "row")) == (False, True)

    path.write_text("half writ")
    assert sealer.open(before, "row") == b"before"
    path.write_text(format_keys([successor(new)]))
    assert sealer.digest(b"spec") == digest
    with pytest.raises(WrongKey):
        sealer.open(before, "row")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_may_have_comments_and_either_base64(tmp_path, encoding):
    lines = ["# new", f" {b64encode(OLD).decode()} # 2027", "", urlsafe_b64encode(OLD).decode()]
    (tmp_path / "keys").write_bytes("\r\n".join(lines).encode(encoding))

    assert read_keys(tmp_path / "keys") == [OLD, OLD]


@pytest.mark.parametrize("second", [OLD.hex(), b64encode(OLD).decode() * 2, "k3y", "ключ"])
def test_a_bad_key_is_named_by_its_line_and_not_repeated(tmp_path, second):
    (tmp_path / "keys").write_text(format_keys([OLD]) + second)

    with pytest.raises(ValueError, match="line 2 of") as refusal:
        read_keys(tmp_path / "keys")
    assert second not in str(refusal.value)


async def test_resealing_goes_through_every_batch_and_waits_for_no_lock(open_database, tmp_path):
    database, new = await open_database("runs"), successor(OLD)
    names = [f"S{number}" for number in range(7)]
    for name in names:
        await SecretStore(database, Sealer(OLD)).put(Secret("main", name, "ann", utc_now()), name)
    (tmp_path / "keys").write_text(format_keys([new, OLD]))

    async def one_pass():
        column, tally = replace(SEALED[1], rows_in_a_batch=3), Tally()
        await reseal(database, Sealer(KeyFile(tmp_path / "keys")), column, tally)
        return tally.outdated, tally.resealed

    async with database.transaction() as tx:
        await tx.execute(text("SELECT FROM secrets WHERE name = 'S4' FOR UPDATE"))
        assert await one_pass() == (7, 6)
    assert [await one_pass(), await one_pass()] == [(1, 1), (0, 0)]
    values = await SecretStore(database, Sealer(new)).values("main", names)
    assert values == {name: name for name in names}
