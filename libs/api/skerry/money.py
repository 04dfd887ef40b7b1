"""Money is integer nano-dollars inside Skerry, and an exact decimal string in the API."""

from decimal import Decimal, InvalidOperation

NANOS_PER_USD = 10**9
MAX_USD = 10**9


def format_usd(nanos: int) -> str:
    """Write an amount with no exponent and at least two decimals: `1.20`, `0.000000417`."""
    dollars, fraction = divmod(abs(nanos), NANOS_PER_USD)
    decimals = f"{fraction:09d}".rstrip("0").ljust(2, "0")
    return f"{'-' if nanos < 0 else ''}{dollars}.{decimals}"


def parse_usd(text: str) -> int:
    """Read an amount of dollars, such as `1.20` or `$1.20`, exactly."""
    try:
        amount = Decimal(text.strip().removeprefix("$"))
    except InvalidOperation:
        amount = None
    if amount is None or not amount.is_finite():
        raise ValueError(f"{text!r} is not an amount of dollars; write it like 1.20")
    if not 0 <= amount <= MAX_USD:
        raise ValueError(f"{text!r} is out of range; use an amount from 0 to {MAX_USD}")
    if amount != round(amount, 9):
        raise ValueError(f"{text!r} is too precise; use at most nine decimals")
    return int(amount * NANOS_PER_USD)
