"""The entries of `env`. No message here quotes one, since any part of it may be a secret."""

import yaml

from skerry_spec.syntax import QUOTE_IT
from skerry_spec.validation.env import ENV_NAME


def list_entry(node: yaml.Node) -> tuple[str, yaml.Node | None]:
    """The name in `NAME=value`, `NAME: value` or `NAME`, and its value if it has one."""
    if isinstance(node, yaml.MappingNode) and len(node.value) == 1:
        key, value = node.value[0]
        if ENV_NAME.fullmatch(key.value):
            return key.value, value
    elif isinstance(node, yaml.ScalarNode):
        name, equals, text = node.value.partition("=")
        if equals:
            return name, yaml.ScalarNode(node.tag, text, node.start_mark, node.end_mark)
        if ENV_NAME.fullmatch(name):
            return name, None
    raise ValueError(
        "expected `NAME=value`, or a bare `NAME` to copy from your environment; "
        f"if it is one, {QUOTE_IT}"
    )


def refuse_tail(before: yaml.Node | None, name: yaml.Node) -> None:
    """Raise ValueError if a bare name looks like the end of the entry before it: `[A=x,y]`."""
    if before is None or "=" not in before.value or not isinstance(before, yaml.ScalarNode):
        return
    end, start = before.end_mark, name.start_mark
    if (end.line, end.column + 1) == (start.line, start.column):
        raise ValueError(
            "is not set in your environment, and a comma in brackets may have cut a value in two; "
            f"export it, or {QUOTE_IT}"
        )
