"""Resources as flags give them, each in its one-line form."""

from skerry.common.v1.resources_pb2 import Resources
from skerry_spec.problems import Problem, SpecError
from skerry_spec.shorthands import SHORTHANDS
from skerry_spec.validation.resources import resource_violations


def parse_resources(**texts: str | None) -> Resources:
    """From keys of `resources`, such as `cpu="2..8"`. Raises SpecError, whose fields are those."""
    resources, problems = Resources(), []
    for key, text in texts.items():
        if text is None:
            continue
        one = Resources()
        part = getattr(one, key)
        part.SetInParent()
        try:
            SHORTHANDS[part.DESCRIPTOR.full_name](text, part)
        except ValueError as error:
            problems.append(Problem(key, str(error)))
        else:
            problems += [Problem(key, message) for _, message in resource_violations("", one)]
            resources.MergeFrom(one)
    if problems:
        raise SpecError(problems)
    return resources
