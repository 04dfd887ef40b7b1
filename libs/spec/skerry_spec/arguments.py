"""Puts command-line arguments into a shell command so that they stay text.

Quoting protects them from one shell only. A reference that is a word of its own hands them to a
program whole, which is safe unless that program is known to run them. Inside a longer text they
could be part of a script for any program, so there the text must plainly be only printed.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Final

from skerry_spec.interpreters import only_prints, runs_input, runs_next_word
from skerry_spec.shell_syntax import HERE_DOCUMENT, MARK, Command, Script, Spot, Word

# These keep the check quick, as it looks at a whole command for each reference.
MAX_REFERENCES: Final = 32
_MAX_WORDS: Final = 1000

_BLOCK_ENDS: Final = frozenset({"}", "done", "fi", "esac"})
_REFUSAL: Final = (
    "`${{ run.args }}` stands where the arguments could be run as code, such as in quotes, joined "
    "to other text, in a here-document, or after `eval` or `sh -c`; make it a word of its own, as "
    "in `python train.py ${{ run.args }}` or `sh -c 'train \"$@\"' - ${{ run.args }}`"
)


def with_arguments(texts: Sequence[str], args: Sequence[str]) -> str:
    """`texts` with `args` between them. Raises ValueError if they are not safe there.

    Outside quotes each argument is a word. Inside, they are joined by spaces, like `"$*"`.
    """
    words, joined = shlex.join(args), " ".join(args)
    if not args or len(texts) == 1:
        return "".join(texts)
    if len(texts) > MAX_REFERENCES + 1:
        raise ValueError(
            f"has more than {MAX_REFERENCES} references to the arguments; "
            'write `set -- ${{ run.args }}` once, and then `"$@"`'
        )
    marked = MARK.join(text.replace(MARK, "?") for text in texts)
    if words == joined and not _may_end_a_here_document(marked, words):
        return words.join(texts)
    script = Script(marked)
    if len(script.spots) < len(texts) - 1 or not all(_is_safe(s, script) for s in script.spots):
        raise ValueError(_REFUSAL)
    quoted = (f"{q}{shlex.quote(joined)}{q}" if q else words for _, q in script.spots)
    return texts[0] + "".join(a + text for a, text in zip(quoted, texts[1:], strict=True))


def _may_end_a_here_document(marked: str, words: str) -> bool:
    if "<<" not in marked:
        return False
    ends = {found["end"] for found in re.finditer(HERE_DOCUMENT, marked)}
    lines = (line.replace(MARK, words).lstrip("\t") for line in marked.split("\n") if MARK in line)
    return not ends.isdisjoint(lines)


def _is_safe(spot: Spot, script: Script) -> bool:
    nesting = list(_outwards(spot.word))
    if sum(len(each.words) for word in nesting for each in _pipeline(word.command)) > _MAX_WORDS:
        return False
    if spot.word.text == MARK:
        return not any(_is_run(word, is_output=word is not spot.word) for word in nesting)
    return (
        script.is_understood
        and all(map(_is_printed, nesting))
        and not any(map(_may_capture_others, script.commands))
    )


def _is_run(word: Word, is_output: bool) -> bool:
    command = word.command
    before = _plain(command.words[: command.words.index(word)])
    is_input = word.redirect.endswith("<<<") or (is_output and word.text.startswith("<("))
    if is_input and runs_input(_plain(command.words) if word.redirect else before):
        return True
    if not word.redirect and runs_next_word(before):
        return True
    passes_it_on = is_input or only_prints(before) or word.text.startswith("(")
    return passes_it_on and any(runs_input(_plain(c.words)) for c in _pipeline(command)[1:])


def _is_printed(word: Word) -> bool:
    command = word.command
    is_subshell = word.text == "()" and word is command.words[0]
    return (is_subshell or only_prints(_plain(command.words))) and not _is_diverted(command)


def _may_capture_others(command: Command) -> bool:
    """Whether this may send other commands' output elsewhere: `done | sh`, or a function."""
    texts = [word.text for word in command.words]
    if not texts:
        return False
    if "function" in texts[:2] or re.search(r"[\w-] ?\(\)", " ".join(texts)):
        return True
    # `exec > file` redirects all that follows.
    return (texts[0] in _BLOCK_ENDS or "exec" in texts[:2]) and _is_diverted(command)


def _is_diverted(command: Command) -> bool:
    return command.piped_to is not None or any(word.redirect for word in command.words)


def _outwards(word: Word | None) -> Iterator[Word]:
    while word is not None:
        yield word
        word = word.command.outer


def _pipeline(command: Command) -> list[Command]:
    commands = [command]
    while following := commands[-1].piped_to:
        commands.append(following)
    return commands


def _plain(words: Sequence[Word]) -> list[str]:
    return [re.sub(r"""['"\\]""", "", word.text) for word in words if not word.redirect]
