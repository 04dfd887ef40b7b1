"""The manual, read as GitHub shows it."""

import functools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.tools import REPOSITORY

_MARKDOWN = MarkdownIt("commonmark").enable("table")


class Block(NamedTuple):
    language: str
    text: str
    anchor: str  # Of the heading above it.


class Span(NamedTuple):
    """Code within a line."""

    text: str
    column: str  # The heading of its table's column, if it is in a table.


class Page:
    def __init__(self, name, text):
        self.name, self.text = name, text
        self.folder = (REPOSITORY / name).parent
        self.blocks, self.spans, self.links, self.anchors = [], [], [], [""]
        self._read(_MARKDOWN.parse(text))

    def _read(self, tokens):
        titles, headings, column = Counter(), [], 0
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.type in ("fence", "code_block"):
                self.blocks.append(Block(token.info, token.content, self.anchors[-1]))
            elif token.type == "table_open":
                headings = []
            elif token.type == "tr_open":
                column = 0
            elif token.type == "inline":
                if before.type == "heading_open":
                    title = _anchor(token)
                    self.anchors.append(f"{title}-{titles[title]}" if titles[title] else title)
                    titles[title] += 1
                elif before.type == "th_open":
                    headings.append(token.content)
                self._read_line(token, headings[column] if before.type == "td_open" else "")
                column += 1

    def _read_line(self, line, column):
        self.spans += [Span(x.content, column) for x in line.children if x.type == "code_inline"]
        self.links += [x.attrs["href"] for x in line.children if x.type == "link_open"]


def _anchor(heading):
    title = "".join(child.content for child in heading.children)
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def _comments_as_markdown(text):
    """An example's comments are prose, and the indented ones are commands."""
    commands = re.findall(r"(?m)^#   (.*\n)", text)
    prose = re.findall(r"(?m)(?:^| )# (\S.*\n)", text)
    return "".join([*prose, *(["```sh\n", *commands, "```\n"] if commands else [])])


@functools.cache
def page(name):
    text = (REPOSITORY / name).read_text(encoding="utf-8")
    return Page(name, text if name.endswith(".md") else _comments_as_markdown(text))


class Section:
    """The blocks of one language at `PAGE#ANCHOR`. Only a test that reads them can miss them."""

    def __init__(self, place, language="sh"):
        self._place, self._language = place, language

    def __iter__(self):
        name, _, anchor = self._place.partition("#")
        blocks = [one for one in page(name).blocks if one.anchor == anchor]
        found = [one.text for one in blocks if one.language == self._language]
        assert found, f"{self._place} has no {self._language} block"
        return iter(found)


def _names(*patterns):
    paths = [path for pattern in patterns for path in sorted(REPOSITORY.glob(pattern))]
    names = [str(path.relative_to(REPOSITORY)) for path in paths if path.is_file()]
    return [name for name in names if not {"node_modules", "__pycache__"} & {*Path(name).parts}]


ABOUT_THE_TESTS = ("CONTRIBUTING.md", "docs/faults.md", "docs/performance.md")
EXAMPLES = _names("examples/**/*")
PAGES = _names("*.md", "docs/**/*.md", "examples/**/*.md", "examples/**/*.yml")
