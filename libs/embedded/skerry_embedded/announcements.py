"""What the supervisor tells the `skerry up` that started it."""

from skerry_embedded.layout import Home
from skerry_embedded.state import Plan

# The last line that a detached supervisor writes to its caller, if it came up.
READY = "ready\n"


def greeting(home: Home, plan: Plan) -> str:
    return f"Skerry is up at {plan.url}, with its home in {home.root}."
