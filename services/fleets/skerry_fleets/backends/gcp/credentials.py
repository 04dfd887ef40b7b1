"""Google's application default credentials, or those of a file, turned into a call's headers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Final, NamedTuple

from skerry_fleets.backends.cloud import Account
from skerry_fleets.backends.messages import missing_extra, sentence
from skerry_fleets.backends.protocol import Denied
from skerry_fleets.backends.remembered import Remembered

_SCOPES: Final = ["https://www.googleapis.com/auth/cloud-platform"]
_REMEDY: Final = (
    "Run `gcloud auth application-default login` as the server's user, or set `credentials_file` "
    "in config.yml."
)


class Login(NamedTuple):
    project: str
    headers: dict[str, str]


class Credentials:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._thread = ThreadPoolExecutor(1, "gcp")
        # google-auth renews a token minutes before it ends, so a minute old is fresh.
        self._logins = Remembered(60)
        self._found: tuple[Any, str | None] | None = None

    async def login(self) -> Login:
        run = asyncio.get_running_loop().run_in_executor
        return await self._logins.get(None, lambda: run(self._thread, self._login))

    def forget(self) -> None:
        """They were refused, so look again: the file may have been replaced."""
        self._found = None
        self._logins.forget()

    def _login(self) -> Login:
        try:
            from google.auth import exceptions
            from google.auth.transport.requests import Request
        except ImportError:
            raise Denied(missing_extra("gcp", "google-auth")) from None
        headers: dict[str, str] = {}
        found, self._found = self._found, None
        try:
            credentials, project = found = found or self._find()
            if not credentials.valid:
                credentials.refresh(partial(Request(), timeout=self._account.request_seconds))
            credentials.apply(headers)
        except exceptions.TransportError:
            raise Denied("Google could not be reached for a token. Check the network.") from None
        except exceptions.RefreshError as error:
            said = sentence(error.args[0] if error.args else "")
            raise Denied(f"Google refused the credentials: {said} {_REMEDY}") from None
        except (exceptions.GoogleAuthError, OSError, ValueError, TypeError, AttributeError):
            # What the error says may quote the key.
            raise Denied(self._why_none()) from None
        if not (project := self._account.options.get("project") or project):
            raise Denied("The Google credentials name no project. Set `project` in config.yml.")
        self._found = found
        return Login(project, headers)

    def _find(self) -> tuple[Any, str | None]:
        import google.auth

        auth: Any = google.auth
        path = self._account.options.get("credentials_file")
        found: tuple[Any, str | None] = (
            auth.load_credentials_from_file(path, _SCOPES) if path else auth.default(_SCOPES)
        )
        return found

    def _why_none(self) -> str:
        if path := self._account.options.get("credentials_file"):
            return (
                f"{sentence(path)[:-1]} is missing, or holds no Google credentials. Correct "
                "`credentials_file`, or save the key there again, as JSON in UTF-8."
            )
        return f"No usable Google credentials were found. {_REMEDY}"
