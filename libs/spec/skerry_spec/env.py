"""The entries of `env`. No message here quotes one, since any part of it may be a secret."""

from collections.abc import Mapping

import yaml

from skerry_spec.syntax import QUOTE_IT
from skerry_spec.validation import ENV_NAME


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


def inherited_value(name: str, environ: Mapping[str, str] | None) -> str:
    """The value for a bare name. `environ` is None on the server, whose own is off limits."""
    if environ is None:
        raise ValueError(
            "a bare name is copied from the submitter's environment, which the server cannot see; "
            "write `NAME=value`, or apply the file with the `skerry` command"
        )
    if name not in environ:
        raise ValueError("is not set in your environment; export it, or write `NAME=value`")
    try:
        environ[name].encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8 in your environment; encode it, as base64 for one") from None
    return environ[name]
