"""What is wrong with the links and the code within a page's lines."""

import functools
import inspect
import re
from urllib.parse import urlsplit

from skerry import Client
from skerry_cli.main import COMMANDS
from tests.docs import parser_checks
from tests.docs.command_checks import check_api_name, check_command, check_path
from tests.docs.pages import ABOUT_THE_TESTS, page
from tests.support.tools import REPOSITORY

_OTHERS_FLAGS = {
    *("--cacert", "--build-arg", "--set-file"),  # Of curl, Docker and Helm.
    *("--state", "--catalog", "--boot-seconds"),  # Of the example provider.
}


def check_link(source, link):
    url = urlsplit(link)
    if url.scheme:
        return []
    target = (source.folder / url.path).resolve()
    if not target.exists():
        return [f"there is no {url.path}"]
    if not url.fragment:
        return []
    linked = page(str(target.relative_to(REPOSITORY.resolve()))) if url.path else source
    return [] if url.fragment in linked.anchors else [f"no heading has the anchor {link}"]


def check_span(source, span):
    text, words = span.text, span.text.split()
    if words[0] == "skerry":
        return _synopsis(text.removeprefix("skerry").partition(" | ")[0].partition(" < ")[0])
    if _is_a_bare_command(source, span):
        return _synopsis(text)
    if words[0] == "make":
        return check_command(words)
    if re.fullmatch(r"--[a-z][a-z-]+", words[0]):
        return [] if words[0] in _flags() | _OTHERS_FLAGS else [f"no command has {words[0]}"]
    if re.fullmatch(r"skerry\.\w+\.v1\.[A-Z][\w/]+", text):
        return check_api_name(text)
    if source.name == "docs/python.md" and span.column == "Method":
        return _signature(text)
    inner = re.findall(r"\$\(skerry (.*?)\)", text)
    return check_path(text) + [problem for one in inner for problem in _synopsis(one)]


def _is_a_bare_command(source, span):
    """Such as `fleet delete NAME`, where the word `skerry` is understood."""
    first, *rest = span.text.split()
    if span.column == "Command" and source.name not in ABOUT_THE_TESTS:
        return True
    return first in COMMANDS and first != "ssh" and bool(rest)


def _synopsis(text):
    readings = parser_checks.readings(text)
    return [problem for one in readings for problem in parser_checks.parse(one, is_whole=False)]


@functools.cache
def _flags():
    commands = parser_checks.all_commands()
    return {"--version", "--help"}.union(*(parser_checks.flags_of(one) for _, one in commands))


def _signature(text):
    name = text.partition("(")[0]
    if not hasattr(Client, name):
        return [f"the client has no method {name}"]
    _, *parameters = inspect.signature(getattr(Client, name)).parameters.values()
    shown = [x.name if x.default is x.empty else f"{x.name}={x.default!r}" for x in parameters]
    real = f"{name}({', '.join(shown)})".replace("'", '"')
    return [] if text == real else [f"the method is {real}"]
