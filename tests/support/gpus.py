"""A stand-in `nvidia-smi`, which answers from a table that the test can change."""

import json
import os
import sys

_PROGRAM = """\
#!{python} -IS
import json, sys
with open({table!r}) as file:
    gpus = json.load(file)
fields = sys.argv[1].partition("=")[2].split(",")
if unknown := [field for field in fields if gpus and field not in gpus[0]]:
    print(f'Field "{{unknown[0]}}" is not a valid field to query.')
    sys.exit(2)
for gpu in gpus:
    print(", ".join(gpu[field] for field in fields))
"""


def card(index, **fields):
    return {
        "index": str(index),
        "uuid": f"GPU-{index:08x}-0000-4000-8000-000000000000",
        "name": "NVIDIA H100 80GB HBM3",
        "memory.total": "81559",
        "compute_cap": "9.0",
        "ecc.errors.uncorrected.volatile.total": "0",
        "mig.mode.current": "Disabled",
        "remapped_rows.failure": "No",
        "utilization.gpu": "97",
        "memory.used": "40960",
        "temperature.gpu": "61",
        "power.draw": "512.25",
        **fields,
    }


class StandInGpus:
    def __init__(self, folder, count, python=sys.executable, **fields):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.path = f"{folder}{os.pathsep}{os.defpath}"
        self.cards = [card(index, **fields) for index in range(count)]
        self._table = folder / "gpus.json"
        self.save()
        program = folder / "nvidia-smi"
        program.write_text(_PROGRAM.format(python=python, table=str(self._table)))
        program.chmod(0o755)

    def save(self):
        draft = self._table.with_suffix(".new")
        draft.write_text(json.dumps(self.cards))
        draft.replace(self._table)
