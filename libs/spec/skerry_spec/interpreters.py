"""The programs that are known to run an argument, or their input, as code.

Each function takes a command's words with their quotes removed.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from skerry_spec.shell_syntax import MARK


class _Language(NamedTuple):
    """Patterns for its programs, the option that brings a script, and those that take a value."""

    programs: str
    script_option: str
    valued_option: str


_LANGUAGES: Final = (
    _Language(
        r"(?:ba|da|a|z|k|mk|c|tc|fi)?sh|\$\{?(?:SHELL|BASH|0)\}?",
        r"-[A-Za-z]*c[A-Za-z]*|--command",
        r"[-+][A-Za-z]*[oO]|--rcfile|--init-file",
    ),
    _Language(r"(?:i?python|pypy)[0-9.]*|\$\{?PY(?:THON)?\}?", r"-[A-Za-z]*c", r"-[WX]"),
    _Language(
        r"perl|ruby|node|nodejs|lua|julia|R|Rscript", r"-[A-Za-z]*[eE]|-p|--eval|--print", r"-[Ir]"
    ),
    _Language(r"php", r"-r", r"-d"),
)
_KEYWORDS: Final = frozenset({"!", "{", "if", "then", "elif", "else", "while", "until", "do"})
# These run the command that follows their own options.
_WRAPPERS: Final = r"sudo|doas|env|exec|command|builtin|time|timeout|nohup|nice|setsid|stdbuf|xargs"
_EVALUATORS: Final = frozenset({"eval", "ssh", "trap", "watch", "let", "alias", "parallel", "tmux"})
_WITH_COMMAND_OPTION: Final = frozenset({"su", "runuser", "sg", "flock", "script"})
_NO_PROGRAM: Final = r"-.*|[0-9.]+[smhd]?|\w+\+?=.*"


def only_prints(words: Sequence[str]) -> bool:
    start = next((i for i, word in enumerate(words) if word not in _KEYWORDS), len(words))
    program, option = [*words[start : start + 2], "", ""][:2]
    # `printf -v` assigns, and arguments at the start of the format could be that option.
    return program == "echo" or (program == "printf" and not option.startswith(("-v", MARK)))


def runs_next_word(words: Sequence[str]) -> bool:
    """Whether an argument after `words` is code."""
    for program, rest in _programs(words):
        if program in _EVALUATORS:
            return True
        if program in _WITH_COMMAND_OPTION and rest:
            operands = [word for word in rest if not re.fullmatch(_NO_PROGRAM, word)]
            if len(operands) <= 1 and re.fullmatch(r"-[a-z]*c|--(?:session-)?command", rest[-1]):
                return True
    return any(_awaited_scripts(words))


def runs_input(words: Sequence[str]) -> bool:
    """Whether the command's standard input, or a file named next, is code."""
    readers = _EVALUATORS | {"source", ".", "su", "at", "batch"}
    if any(program in readers for program, _ in _programs(words)):
        return True
    return any(True for _ in _awaited_scripts(words))


def _programs(words: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Each word that may be in command position, with the words after it."""
    for index, word in enumerate(words):
        if word in _KEYWORDS or re.fullmatch(_NO_PROGRAM, word, re.DOTALL):
            continue
        program = word.rpartition("/")[2]
        yield program, words[index + 1 :]
        may_be_a_value = index > 0 and words[index - 1].startswith("-")
        if not (may_be_a_value or re.fullmatch(_WRAPPERS, program)):
            return


def _awaited_scripts(words: Sequence[str]) -> Iterator[bool]:
    """For each interpreter that has only options so far, whether one of them brings a script.

    It may be any of the words, since launchers such as `srun` and `docker exec` are countless.
    """
    if only_prints(words):
        return
    for index, word in enumerate(words):
        for language in _LANGUAGES:
            if re.fullmatch(language.programs, word.rpartition("/")[2]):
                rest, has_script = iter(words[index + 1 :]), False
                for option in rest:
                    if not option.startswith(("-", "+")):
                        break
                    has_script |= re.fullmatch(language.script_option, option) is not None
                    if re.fullmatch(language.valued_option, option):
                        next(rest, None)
                else:
                    yield has_script
