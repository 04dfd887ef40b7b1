"""Variables, fields, calls and reasons that a page names and Skerry does not have."""

import functools
import re

import grpc
from google.rpc import error_details_pb2
from opentelemetry.sdk import environment_variables

from skerry_spec.variables import OWN_VARIABLES
from tests.docs.pages import ABOUT_THE_TESTS
from tests.support.tools import REPOSITORY

# Those with an underscore, such as `cost_usd` and `SKERRY_HOME`, and those like `ApplyRun`.
_NAME = re.compile(r"\b(?:[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)+|(?:[A-Z][a-z]+){2,})\b")

_PLACEHOLDERS = "ATTEMPT_ID HF_TOKEN JOB_METRICS NNNN_what"
_OTHERS = """
    AllowStreamLocalForwarding AllowTcpForwarding SetEnv authorized_keys sshd_config
    CLOCK_BOOTTIME KillExcludeUsers KillUserProcesses root_squash
    GetParameter PassRole GOOGLE_APPLICATION_CREDENTIALS GPUHUNT_CATALOG_URL
    COMPOSE_PROJECT_NAME GIT_SSH_COMMAND SSL_CERT_FILE project_name
    parentbased_always_on parentbased_traceidratio
"""
# The source puts these together from parts, and other tests see them whole.
_COMPOSED = """
    PROJECT_EXISTS USER_EXISTS lag_seconds
    skerry_gpu_utilization_percent skerry_job_cpus skerry_job_memory_bytes skerry_job_scrape_up
"""


def check_names(page):
    code = [span.text for span in page.spans]
    code += [name for block in page.blocks for name in re.findall(r"\bSKERRY_\w+", block.text)]
    known = _known() | (_in_the_tests() if page.name in ABOUT_THE_TESTS else set())
    named = set(_NAME.findall(" ".join(code)))
    return [f"Skerry has no {name}" for name in sorted(named - known)]


def _files(*patterns):
    return [path for one in patterns for path in REPOSITORY.glob(one) if path.is_file()]


def _words(paths):
    return {word for path in paths for word in re.findall(r"\w+", path.read_text())}


def _defined_in(path):
    """A service's lower-case names are its own, and may outlive the API's field of that name."""
    if "_pb2" in path.name:
        return []
    names = re.findall(r'(?:"(?=\w+")|class |def )(\w+)', path.read_text())
    reads_users_formats = {"backends", "skerry_offers"} & {*path.parts}  # Providers and catalogs.
    is_inward = path.is_relative_to(REPOSITORY / "services") and not reads_users_formats
    return [x for x in names if not (is_inward and x.islower() and not x.startswith("skerry_"))]


@functools.cache
def _known():
    """What a user could meet. A name that lives on only in a comment is not among it."""
    names = {*OWN_VARIABLES, *f"{_PLACEHOLDERS} {_OTHERS} {_COMPOSED}".split()}
    names |= {*dir(environment_variables), *dir(error_details_pb2), *grpc.StatusCode.__members__}
    names |= _words(_files("libs/api/skerry/*.py", "deploy/**/*.y*ml", "deploy/**/*.tpl"))
    for path in _files("proto/**/*.proto"):
        if path.stem not in ("internal", "routes"):
            names |= set(re.findall(r"\w+", re.sub("//.*", "", path.read_text())))
    for path in _files("libs/**/*.py", "services/**/*.py"):
        names |= {path.stem, path.parent.name, *_defined_in(path)}
    names |= {path.stem for path in _files("tests/*/test_*.py")}
    # The manual writes enum values without their prefix.
    values = [name.split("_") for name in names if name.isupper() and "SKERRY" not in name]
    return names | {"_".join(parts[start:]) for parts in values for start in range(len(parts))}


@functools.cache
def _in_the_tests():
    return _words([*_files("tests/**/*.py", "Makefile", "pyproject.toml")])
