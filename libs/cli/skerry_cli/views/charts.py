"""Bars and lines of bars, in what characters the stream can show."""

from collections.abc import Sequence

from skerry_cli.output import Screen
from skerry_cli.text import printable

BAR_WIDTH = 20
_BLOCKS = "▁▂▃▄▅▆▇█"
_PLAIN_BLOCKS = "_.:-=+*#"


def sparkline(values: Sequence[float | None], top: float, screen: Screen) -> str:
    """What is missing leaves a gap."""
    blocks = _blocks(screen)
    return "".join(
        " " if one is None else blocks[round(_part(one, top) * (len(blocks) - 1))] for one in values
    )


def bar(value: float, top: float, screen: Screen) -> str:
    return _blocks(screen)[-1] * round(_part(value, top) * BAR_WIDTH)


def _part(value: float, top: float) -> float:
    return min(1, max(0, value / top)) if top > 0 else 0


def _blocks(screen: Screen) -> str:
    return _BLOCKS if printable(_BLOCKS, screen.encoding) == _BLOCKS else _PLAIN_BLOCKS
