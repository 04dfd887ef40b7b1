"""A repository's URL, checked, and parted from the credentials in it."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

from skerry_agent.shell import StartFailed

TRANSPORTS = ("https", "http", "ssh", "git", "file")

_HOST = r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_URL = re.compile(
    rf"(?P<scheme>[A-Za-z]+)://(?:(?P<userinfo>[^/]*)@)?(?P<host>{_HOST}(?::\d+)?)?(?P<path>/.*)?"
)
_SCP_LIKE = re.compile(rf"\w[\w.+-]*@{_HOST}:[^-].*")


class Remote(NamedTuple):
    # With no credentials.
    url: str
    transport: str
    # The scheme, host and port that the credentials are for. Empty if there are none.
    site: str = ""
    username: str = ""
    password: str = ""


def parse(url: str) -> Remote:
    """A refusal never quotes the URL: where its credentials end is not known."""
    if url.isprintable() and _SCP_LIKE.fullmatch(url):
        return Remote(url, "ssh")
    match = _URL.fullmatch(url) if unquote(url).isprintable() else None
    scheme = match["scheme"].lower() if match else ""
    if not match or scheme not in TRANSPORTS or not (match["host"] or scheme == "file"):
        raise StartFailed(
            "The repository's URL is malformed, or is not https, http, ssh, git or file. "
            "Write it like https://host/team/repo.git or git@host:team/repo.git, "
            "with any / in a password as %2F."
        )
    host, path = match["host"] or "", match["path"] or ""
    username, _, password = (match["userinfo"] or "").partition(":")
    if scheme == "ssh" and username:
        if unquote(username).startswith("-"):
            raise StartFailed("The user in the repository's URL begins with a dash. Correct it.")
        return Remote(f"ssh://{username}@{host}{path}", scheme)
    site = f"{scheme}://{host}"
    if scheme in ("https", "http") and (username or password):
        return Remote(site + path, scheme, site, unquote(username), unquote(password))
    return Remote(site + path, scheme)


def without_credentials(text: str) -> str:
    """Blank what may be credentials in every URL of a message."""
    text = re.sub(r"://\S*@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)
