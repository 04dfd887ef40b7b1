"""Putting secrets' values in the place of references to them."""

from skerry_spec.references import resolve_secrets

MAX_SECRET_TEXT = 2**20


class CannotStart(Exception):
    """The message says why, and what to do."""


class Resolver(dict[str, str]):
    """One attempt's secrets. It counts what is taken: a short spec can name a long one often."""

    _taken = 0

    def resolve(self, text: str) -> str:
        return resolve_secrets(text, self)

    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise CannotStart(f"The secret {name} was deleted. Set it and apply the file again.")
        self._taken += len(value := super().__getitem__(name))
        if self._taken > MAX_SECRET_TEXT:
            raise CannotStart("Its secrets come to more than 1 MiB. Pass that much in `files`.")
        return value
