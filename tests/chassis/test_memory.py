from skerry_chassis.memory import GENERATION_SECONDS, Memory


async def test_a_fact_is_loaded_once_and_forgotten_when_nobody_asks_for_it():
    now, asked = 0, []
    memory = Memory(lambda: now)

    async def load(keys):
        asked.append(keys)
        return {key: key.upper() for key in keys if key != "absent"}

    assert await memory.recall(["used", "idle", "absent"], load) == {"used": "USED", "idle": "IDLE"}
    for _ in range(2):
        now += GENERATION_SECONDS + 1
        assert await memory.recall(["used"], load) == {"used": "USED"}
    await memory.recall(["used", "idle", "absent"], load)

    assert asked == [["used", "idle", "absent"], ["idle", "absent"]]
