"""Env values that are copied from the submitter's environment."""

from collections.abc import Mapping

from skerry_spec.references import escape


def inherited_value(name: str, environ: Mapping[str, str] | None) -> str:
    """The template for a bare name. `environ` is None on the server, whose own is off limits."""
    if environ is None:
        raise ValueError(
            "a bare name is copied from the submitter's environment, which the server cannot see; "
            "write `NAME=value`, or apply the file with the `skerry` command"
        )
    if name not in environ:
        raise ValueError("is not set in your environment; export it, or write `NAME=value`")
    try:
        environ[name].encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8 in your environment; encode it, as base64 for one") from None
    return escape(environ[name])
