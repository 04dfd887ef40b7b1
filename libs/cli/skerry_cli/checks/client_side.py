"""Checks of this client: its settings, its way to the server, and who it is there."""

import base64
import http.client
import json
import os
import shutil
import socket
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from skerry import AuthenticationError, Client, SettingsError, tls
from skerry.common.v1.access_pb2 import ROLE_VIEWER, Role
from skerry.settings import find_settings, is_loopback
from skerry_cli.checks.examination import Check, Finding, failed, failed_with, ok, skipped, warning
from skerry_cli.views.values import elapsed, word

TOKEN_NOTICE = timedelta(days=7)
CERTIFICATE_NOTICE = timedelta(days=14)
MOST_SKEW = timedelta(seconds=30)
_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")
_SILENT = "Check that this port is the API's, and that the server's Envoy does not hang."
_UNREACHED = (
    "On the server's machine, run `skerry up --detach`. From another, check the address, and the "
    "tunnel or firewall on the way."
)


def ssh_program() -> Finding:
    if missing := [name for name in ("ssh", "ssh-keygen") if not shutil.which(name)]:
        return warning(
            f"There is no `{missing[0]}` on the PATH, so `skerry ssh` and `attach` cannot work.",
            "Install OpenSSH's client: on Debian, the package openssh-client.",
        )
    return ok(str(shutil.which("ssh")))


class ClientSide:
    def __init__(self, client: Client, seconds: float) -> None:
        self._client = client
        self._seconds = seconds
        self._way = find_settings(None, None, None, None).credentials()
        self._place, self._port = self._way.address, int(self._way.address.rpartition(":")[2])

    def checks(self) -> list[Check]:
        return [
            Check("server", self._server, "settings", _UNREACHED),
            Check("tls", self._tls, "server", _SILENT),
            Check("clock", self._clock, "tls", _SILENT),
            Check("token", self._token, "agent-gateway"),
            Check("role", self._role, "token"),
        ]

    def _by_proxy(self) -> Finding | None:
        named = [name for name in _PROXIES if os.environ.get(name)]
        if named and not is_loopback(self._place):
            return skipped(f"Calls may go through the proxy in {named[0]}.")
        return None

    def _server(self) -> Finding:
        try:
            if found := self._by_proxy():
                return found
            with self._connect():
                return ok(f"{self._place} takes connections.")
        except OSError as error:
            return failed(
                f"Cannot connect to {self._place}: {error.strerror or error}.", _UNREACHED
            )

    def _tls(self) -> Finding:
        return self._certificate() if self._way.tls else self._plainness()

    def _plainness(self) -> Finding:
        try:
            if not self._by_proxy():
                self._date_header()
        except ConnectionError as error:
            if cause := tls.explain_failure(str(error), self._way):
                return failed_with(SettingsError(cause), "Use an https:// address.")
        except TimeoutError:
            return failed(f"{self._place} does not answer a request.", _SILENT)
        except http.client.HTTPException:
            pass  # A load balancer may speak nothing but HTTP/2.
        if is_loopback(self._place):
            return skipped("The connection is plain, and stays on this machine.")
        return warning(
            "The connection is plain, so the token and secrets cross the network as they are.",
            "Turn TLS on at the server and use an https:// address, or use a tunnel.",
        )

    def _certificate(self) -> Finding:
        try:
            if found := self._by_proxy():
                return found
            with self._connect() as plain, self._secured(plain) as secure:
                end = ssl.cert_time_to_seconds(str((secure.getpeercert() or {})["notAfter"]))
        except SettingsError as error:
            return failed_with(error, "Correct SKERRY_CA_FILE, or run `skerry login` again.")
        except ssl.SSLCertVerificationError as error:
            return failed(
                f"The server's certificate is refused: {error.verify_message.rstrip('.')}.",
                "Use a name that it is issued for, name its issuer in SKERRY_CA_FILE, or renew it.",
            )
        except OSError as error:
            return failed(
                f"No TLS connection could be made: {error.strerror or error}.",
                "If the server has no TLS, take https:// off the address.",
            )
        left = datetime.fromtimestamp(end, UTC) - datetime.now(UTC)
        message = f"The server's certificate is trusted, and expires in {elapsed(left)}."
        return warning(message, "Renew it.") if left < CERTIFICATE_NOTICE else ok(message)

    def _clock(self) -> Finding:
        if found := self._by_proxy():
            return found
        before = datetime.now(UTC)
        try:
            theirs = parsedate_to_datetime(self._date_header()).replace(tzinfo=UTC)
        except (OSError, ValueError, http.client.HTTPException):
            return skipped("The server does not tell its time.")
        # The header was written at some moment between the two.
        ahead, behind = before - theirs, theirs - datetime.now(UTC)
        if max(ahead, behind) <= MOST_SKEW:
            return ok(f"It is within {elapsed(MOST_SKEW)} of the server's.")
        way = "ahead of" if ahead > behind else "behind"
        return warning(
            f"This machine's clock is {elapsed(max(ahead, behind))} {way} the server's.",
            "Set both by NTP. Until then, ages and expiries are shown wrongly.",
        )

    def _token(self) -> Finding:
        try:
            user = self._client.get_current_user()
        except AuthenticationError as error:
            return failed_with(error, "Get a new one with `skerry token create`.")
        if (expiry := _expiry_of(self._client.token)) is None:
            return ok(f"It is {user.name}'s, and does not expire.")
        left = expiry - datetime.now(UTC)
        message = f"It is {user.name}'s, and expires in {elapsed(left)}."
        remedy = "Make its successor with `skerry token create` while it works."
        return warning(message, remedy) if left < TOKEN_NOTICE else ok(message)

    def _role(self) -> Finding:
        user, project = self._client.get_current_user(), self._client.project
        projects = [one.name for one in self._client.list_projects()]
        if project not in projects:
            other = f"Set SKERRY_PROJECT to one of {', '.join(projects[:10])}. Or " * bool(projects)
            if user.admin:
                return failed(
                    f"There is no project {project}.", f"{other}`skerry project create {project}`."
                )
            return failed(
                f"{user.name} has no role in project {project}, or there is no such project.",
                f"{other}`skerry project add-member {project} {user.name} --role member`, run by "
                "its admin, gives one.",
            )
        if user.admin:
            return ok(f"{user.name} administers the installation, and so project {project}.")
        limit = ", and so cannot apply runs" * (user.roles[project] == ROLE_VIEWER)
        return ok(f"{user.name} is {word(Role, user.roles[project])} of project {project}{limit}.")

    def _connect(self) -> socket.socket:
        return socket.create_connection((self._way.host, self._port), self._seconds)

    def _secured(self, plain: socket.socket) -> ssl.SSLSocket:
        authorities = self._way.ca_file and tls.read_authorities(self._way.ca_file).decode()
        context = ssl.create_default_context(cadata=authorities)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As in gRPC.
        return context.wrap_socket(plain, server_hostname=self._way.server_name or self._way.host)

    def _date_header(self) -> str:
        with closing(http.client.HTTPConnection(self._way.host, self._port)) as connection:
            connection.sock = self._connect()
            if self._way.tls:
                connection.sock = self._secured(connection.sock)
            connection.request("GET", "/")
            return connection.getresponse().getheader("date", "")


def _expiry_of(token: str) -> datetime | None:
    """The server has accepted the token, so what it says of itself is true."""
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return datetime.fromtimestamp(claims["exp"], UTC) if "exp" in claims else None
