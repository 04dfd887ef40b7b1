"""Secrets, of which only the names can be seen."""

from collections.abc import Iterator, Sequence

from skerry.runs.v1.secrets_pb2 import Secret
from skerry_cli.output import Screen
from skerry_cli.views.layout import Row, table
from skerry_cli.views.values import local_time


def secrets_table(secrets: Sequence[Secret], screen: Screen) -> Iterator[str]:
    rows = [Row([each.name, local_time(each.update_time), each.user]) for each in secrets]
    return table(["NAME", "SET", "BY"], rows, screen)
