"""Env, and the references in it. No message here quotes a value."""

import re
from collections.abc import Mapping
from typing import Final

from skerry_spec.kinds import Spec
from skerry_spec.problems import key_path
from skerry_spec.references import ESCAPE_IT, Reference, parts_of, templates
from skerry_spec.validation.rules import Violations

ENV_NAME: Final = re.compile(r"[A-Za-z_]\w*", re.ASCII)
MAX_ENTRY_BYTES: Final = 128 << 10  # Linux's MAX_ARG_STRLEN, which counts a terminating NUL.


def env_violations(path: str, env: Mapping[str, str]) -> Violations:
    for name, value in sorted(env.items()):
        if not ENV_NAME.fullmatch(name):
            remedy = "use ASCII letters, digits and underscores, not starting with a digit"
            yield key_path(path, name), f"is not a valid variable name; {remedy}"
        elif len(f"{name}={value}".encode()) >= MAX_ENTRY_BYTES:
            remedy = "pass this much data in a file"
            yield key_path(path, name), f"is over Linux's limit of 128 KiB a variable; {remedy}"


def reference_violations(spec: Spec) -> Violations:
    for path, template in templates(spec):
        references = (part for part in parts_of(template) if isinstance(part, Reference))
        if unknown := next((ref for ref in references if not ref.is_secret), None):
            remedy = f"use `${{{{ secrets.NAME }}}}`, or {ESCAPE_IT}"
            if unknown.scope == "env" and path.startswith("env"):
                remedy = "to copy a variable from your environment, list its bare `NAME`"
            yield path, f"has a reference that is not expanded here; {remedy}"
