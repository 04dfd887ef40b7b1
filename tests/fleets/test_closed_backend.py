"""The last check before money is spent, for when offers and fleets differ on who may rent."""

from dataclasses import replace

from tests.fleets.world import MACHINES


async def test_a_machine_chosen_before_its_backend_was_closed_is_not_rented(world):
    await world.apply()
    await world.submit()
    await world.step("scheduler", "renting")
    assert await world.phases() == ["requested"]
    provisioner = world._handlers[MACHINES].__self__
    world._handlers[MACHINES] = replace(provisioner, projects=["other"]).provision

    await world.step(MACHINES)

    assert (await world.phases(), world.provider.made) == ([], [])
    await world.assert_records_match()
