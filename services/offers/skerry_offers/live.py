"""Prints as CSV the prices that gpuhunt gets from one provider's own API."""

import csv
import importlib
import sys

from gpuhunt import MissingCredsError
from gpuhunt._internal import storage
from gpuhunt._internal.default import ONLINE_PROVIDER_MODULES


def main(name: str) -> None:
    module = f"gpuhunt.providers.{name}"
    provider = getattr(importlib.import_module(module), dict(ONLINE_PROVIDER_MODULES)[module])
    try:
        items = provider.from_env().get()
    except MissingCredsError as error:
        sys.exit(f"{str(error).rstrip('.')}. Set it where `skerry up` runs.")
    except Exception as error:
        # Its text may quote a URL that holds a key.
        sys.exit(f"The provider's API failed ({type(error).__name__}). Check the key and network.")
    writer = csv.DictWriter(sys.stdout, storage.CATALOG_V2_FIELDS)
    writer.writeheader()
    writer.writerows(map(storage.item_to_row, items))


if __name__ == "__main__":
    main(sys.argv[1])
