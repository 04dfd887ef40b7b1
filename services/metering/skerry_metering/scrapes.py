"""Reading what a job serves in Prometheus's text format, more strictly than any parser would."""

import re
import zlib
from dataclasses import dataclass, field
from typing import Final

MAX_BYTES: Final = 1 << 20
MAX_SERIES: Final = 10_000
MAX_LINES: Final = 4 * MAX_SERIES
OWN_PREFIX: Final = "skerry_"
OWN_LABELS: Final = ("project", "run", "replica", "node")

_NAME: Final = r"[a-zA-Z_:][a-zA-Z0-9_:]*+"
_NUMBER: Final = (
    r"(?:[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,3})?|(?i:inf(?:inity)?))|(?i:nan))"
)
_TEXT: Final = r'(?:[^"\\\x00-\x1f\x7f\x85\u2028\u2029]++|\\[\\"n])*+'
_LABEL: Final = re.compile(rf'[ \t]*+([a-zA-Z_]\w*+)[ \t]*+=[ \t]*+"({_TEXT})"[ \t]*+', re.ASCII)
_SERIES: Final = re.compile(
    rf"(?P<name>{_NAME})"
    rf"(?:[ \t]*+\{{(?P<labels>(?:{_LABEL.pattern}(?:,|(?=\}})))*+)[ \t]*+\}}|[ \t])"
    rf"[ \t]*+(?P<value>{_NUMBER})(?:[ \t]++-?\d++)?",
    re.ASCII,
)
_TYPE: Final = re.compile(
    rf"#[ \t]++TYPE[ \t]++({_NAME})[ \t]++(counter|gauge|histogram|summary|untyped)"
)
_HELP: Final = re.compile(rf"#[ \t]++HELP[ \t]++({_NAME})[ \t]++(.*)")
_SPELLINGS: Final = {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"}
_SUFFIXES: Final = {"histogram": ("_bucket", "_sum", "_count"), "summary": ("_sum", "_count")}
_BOUNDS: Final = {("histogram", "_bucket"): "le", ("summary", ""): "quantile"}


class BadScrape(Exception):
    pass


@dataclass
class Family:
    name: str
    kind: str = "untyped"
    help: str = ""
    # Values, by each series' name and its labels as they are written.
    series: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [self.name + suffix for suffix in ("", *_SUFFIXES.get(self.kind, ()))]


def unpacked(packed: bytes) -> bytes:
    """At most a byte too many. What is damaged comes back as no text."""
    try:
        return zlib.decompressobj().decompress(packed, MAX_BYTES + 1)
    except zlib.error:
        return b"\xff"


def read_scrape(packed: bytes) -> list[Family]:
    data = unpacked(packed)
    try:
        lines = data.decode().removeprefix("\ufeff").split("\n")
    except UnicodeError:
        raise BadScrape("Its metrics are not text in UTF-8.") from None
    if len(data) > MAX_BYTES:
        raise BadScrape(f"Its metrics are over {MAX_BYTES >> 20} MiB.")
    if len(lines) > MAX_LINES:
        raise BadScrape(f"Its metrics are over {MAX_LINES:,} lines.")
    reader = _Reader()
    for number, line in enumerate(lines, 1):
        try:
            reader.take(line.strip(" \t\r"))
        except ValueError as error:
            raise BadScrape(f"Line {number} of its metrics {error}.") from None
    return reader.families()


class _Reader:
    def __init__(self) -> None:
        self._by_name: dict[str, Family] = {}
        self._helps: dict[str, str] = {}
        self._count = 0

    def take(self, line: str) -> None:
        if found := _SERIES.fullmatch(line):
            self._add(found["name"], found["labels"] or "", found["value"])
        elif found := _TYPE.fullmatch(line):
            self._declare(Family(found[1], found[2]))
        elif found := _HELP.fullmatch(line):
            plain = found[2][:500].replace("\\n", " ").replace("\\", "")
            self._helps[found[1]] = plain if plain.isprintable() else ""
        elif line and not line.startswith("#"):
            raise ValueError("is not in Prometheus's text format")

    def families(self) -> list[Family]:
        found = [one for name, one in self._by_name.items() if name == one.name and one.series]
        for family in found:
            family.help = self._helps.get(family.name, "")
        return [family for family in found if not family.name.startswith(OWN_PREFIX)]

    def _declare(self, family: Family) -> None:
        known = self._by_name.get(family.name)
        if known and (known.name, known.kind) == (family.name, family.kind):
            return
        if self._by_name.keys() & family.names:
            raise ValueError("gives a type to a name that is in use")
        self._by_name |= dict.fromkeys(family.names, family)

    def _add(self, name: str, written: str, value: str) -> None:
        family = self._by_name.get(name) or self._by_name.setdefault(name, Family(name))
        pairs = _LABEL.findall(written)
        labels = {f"exported_{key}" if key in OWN_LABELS else key: text for key, text in pairs}
        if len(labels) < len(pairs) or any(key.startswith("__") for key in labels):
            raise ValueError("repeats a label, or has one that begins with __")
        _check_figures(family, name.removeprefix(family.name), labels, value)
        key = name, "".join(f',{label}="{text}"' for label, text in sorted(labels.items()) if text)
        if key in family.series:
            raise ValueError("repeats a series")
        family.series[key] = _SPELLINGS.get(str(float(value)), value)
        self._count += 1
        if self._count > MAX_SERIES:
            raise ValueError(f"is beyond the limit of {MAX_SERIES:,} series")


def _check_figures(family: Family, suffix: str, labels: dict[str, str], value: str) -> None:
    if not _is_number(value):
        raise ValueError("has a value that is out of range")
    if family.kind not in _SUFFIXES:
        return
    bound = _BOUNDS.get((family.kind, suffix))
    has_its_bound = labels.keys() & {"le", "quantile"} == ({bound} if bound else set())
    is_count = suffix in ("_bucket", "_count")
    if (
        not has_its_bound
        or (bound and not _is_number(labels[bound]))
        or (family.kind, suffix) == ("histogram", "")
        or (is_count and not 0 <= float(value) < 2**63)
    ):
        raise ValueError(f"is not a proper part of a {family.kind}")


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text, re.ASCII)) and (
        "inf" in text.lower() or abs(float(text)) != float("inf")
    )
