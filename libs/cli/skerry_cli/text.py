"""Makes anyone's text safe to show on a terminal, and measures it."""

import unicodedata


def printable(text: str, encoding: str = "utf-8") -> str:
    """Spell out what a terminal would act on or cannot show: controls, bidi marks, line breaks."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else _escaped(c) for c in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def width(text: str) -> int:
    """How many columns printable text takes."""
    return len(text) if text.isascii() else sum(map(_columns, text))


def _escaped(character: str) -> str:
    # Python keeps each byte of an argument or path that is not UTF-8 as one of these surrogates.
    if 0xDC80 <= ord(character) <= 0xDCFF:
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
