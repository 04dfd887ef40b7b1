"""What is wrong with a command that the manual shows, short of running it."""

import functools
import re

from google.protobuf import descriptor_pool, json_format, message_factory

from skerry.descriptors import public_api
from tests.docs import parser_checks
from tests.support.tools import REPOSITORY

# Of these, only the paths in this repository and any `skerry` that they run are checked.
_OTHERS_PROGRAMS = {
    *("cat", "cd", "cmp", "cp", "date", "echo", "export", "mktemp", "mv", "paste", "printf"),
    *("base64", "sed", "source", "umask", "jq", "openssl", "ssh", "scp", "rsync"),
    *("git", "node", "npm", "pip", "python", "python3", "pg_dump", "pg_restore"),
    *("docker", "gcloud", "helm", "kubectl"),
}
_OUR_PATH = re.compile(r"(deploy|docs|examples|libs|proto|scripts|services|tests)/[\w./-]*")


def check_command(words):
    program, *arguments = words
    if program in _CHECKS:
        problems = _CHECKS[program](arguments)
    elif program in ("docker", "kubectl"):
        problems = _in_a_container(arguments)
    elif program in _OTHERS_PROGRAMS or program.startswith(".venv/bin/"):
        problems = []
    else:
        problems = [f"nothing checks the program `{program}`: add it in {__name__}"]
    return problems + [problem for word in arguments for problem in check_path(word)]


def check_path(word):
    is_missing = _OUR_PATH.fullmatch(word) and not (REPOSITORY / word).exists()
    return [f"there is no {word}"] if is_missing and word != "deploy/tls" else []


def _in_a_container(arguments):
    """The image's entry point is `skerry`."""
    found = re.search(
        r"\bexec (?:-T \S+|.* --) skerry (.*)|\brun (?:--rm |--no-deps )+[a-z]\S* (.*)",
        " ".join(arguments),
    )
    return parser_checks.parse((found[1] or found[2]).split()) if found else []


def _make(arguments):
    targets = re.findall(r"(?m)^([a-z-]+):", (REPOSITORY / "Makefile").read_text())
    named = [word for word in arguments if "=" not in word]
    return [f"the Makefile has no target {word}" for word in named if word not in targets]


@functools.cache
def _api():
    pool = descriptor_pool.DescriptorPool()
    for file in public_api().file:
        pool.Add(file)
    return pool


def _call(arguments):
    """One of curl's or grpcurl's."""
    names = re.findall(r"skerry\.\w+\.v1\.[\w/]+", " ".join(arguments))
    problems = [problem for name in names for problem in check_api_name(name)]
    if "-d" in arguments and names and not problems:
        request = _api().FindMethodByName(names[0].replace("/", ".")).input_type
        body = arguments[arguments.index("-d") + 1]
        try:
            json_format.Parse(body, message_factory.GetMessageClass(request)())
        except json_format.ParseError as error:
            return [str(error)]
    return problems


def check_api_name(name):
    find = _api().FindMethodByName if "/" in name else _api().FindFileContainingSymbol
    try:
        find(name.replace("/", "."))
    except KeyError:
        return [f"the API has no {name}"]
    return []


_CHECKS = {"skerry": parser_checks.parse, "make": _make, "curl": _call, "grpcurl": _call}
