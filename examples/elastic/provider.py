#!/usr/bin/env python3
"""A provider for Skerry's `command` backend, whose machines are sshds on this computer."""

import argparse
import csv
import fcntl
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import machine

NO_CAPACITY = 75
Json = dict[str, Any]


def create(home: Path, request: Json, options: argparse.Namespace) -> Json:
    folder = home / name(request, "id")
    if not machine.is_on(folder):
        machine.check_account()
        row = in_stock(request["instance_type"], request["region"], options)
        remove(folder)
        try:
            machine.furnish(folder, request["public_key"], row)
            machine.switch_on(folder, options.boot_seconds)
        except BaseException:
            remove(folder)
            raise
    return describe(folder)


def list_(home: Path, request: Json, options: argparse.Namespace) -> Json:
    return {"machines": [describe(one) for one in sorted(home.iterdir()) if machine.is_on(one)]}


def delete(home: Path, request: Json, options: argparse.Namespace) -> Json:
    remove(home / name(request, "id"))
    return {}


def in_stock(instance_type: str, region: str, options: argparse.Namespace) -> dict[str, str]:
    sold_out = options.state / "sold-out"
    if sold_out.exists() and instance_type in sold_out.read_text().split():
        print(f"{instance_type} is sold out in {region}.", file=sys.stderr)
        sys.exit(NO_CAPACITY)
    with options.catalog.open(newline="") as catalog:
        for row in csv.DictReader(catalog):
            if (row["instance_name"], row["location"]) == (instance_type, region):
                return row
    sys.exit(f"{options.catalog} has no {instance_type} in {region}. Give Skerry that catalog.")


def describe(folder: Path) -> Json:
    return {"id": folder.name, "state": "running", **machine.address(folder)}


def remove(folder: Path) -> None:
    if folder.exists():
        machine.switch_off(folder)
        shutil.rmtree(folder)


def name(request: Json, key: str) -> str:
    """It becomes a folder's name."""
    value = request[key]
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", value):
        sys.exit(f"`{key}` must be made of letters, digits and dashes.")
    return value


VERBS = {"create": create, "list": list_, "delete": delete}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=VERBS)
    parser.add_argument("--state", type=Path, default="example-machines", help="their folder")
    parser.add_argument("--catalog", type=Path, default=Path(__file__).with_name("catalog.csv"))
    parser.add_argument("--boot-seconds", type=float, default=0, help="before sshd answers")
    options = parser.parse_args()
    try:
        request = json.load(sys.stdin)
        home = options.state.resolve() / name(request, "installation")
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Calls come at the same time, and none may see a machine that is half made.
        fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX)
        print(json.dumps(VERBS[options.verb](home, request, options)))
    except KeyError as key:
        sys.exit(f"The request or the catalog lacks {key}.")
    except (TypeError, ValueError) as error:
        sys.exit(f"Standard input must hold one JSON object, and the catalog CSV: {error}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
