"""The simple commands of a shell script."""

import re
import shlex

# What stands for a value that only running the script would give.
UNKNOWN = "UNKNOWN"

_HERE_DOCUMENT = re.compile(r"(?s)<<(\w+)\n.*?\n\1\n")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_FUNCTION = re.compile(r"(?m)^(\w+)\(\) \{ (.*); \}$")
_TOKEN = re.compile(
    r"""(?P<comment>\#.*) | (?P<end>[\n;|&]) | (?P<redirection>[<>]+)
      | (?P<word>(?:'[^']*' | "(?:\\.|[^"\\])*" | \\. | [^\s;|&<>'"\\])+)""",
    re.VERBOSE,
)


def commands_in(script):
    """Each one's words, without its redirections and the variables that are set before it."""
    script = _HERE_DOCUMENT.sub("\n", script.replace("\\\n", " "))
    for name, body in _FUNCTION.findall(script):
        script = re.sub(rf"(?m)^{name} ", body.removesuffix('"$@"'), script)
    script = _FUNCTION.sub("", script)
    inner = [command for one in _SUBSTITUTION.findall(script) for command in commands_in(one)]

    commands, is_redirected = [[]], False
    for token in _TOKEN.finditer(_SUBSTITUTION.sub(UNKNOWN, script)):
        if token.lastgroup == "end":
            commands.append([])
        elif token.lastgroup == "word" and not is_redirected:
            is_assignment = not commands[-1] and re.match(r"\w+=", token[0])
            commands[-1] += [] if is_assignment else shlex.split(token[0])
        is_redirected = token.lastgroup == "redirection"
    return inner + [command for command in commands if command]
