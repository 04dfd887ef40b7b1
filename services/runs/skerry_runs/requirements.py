"""Refusing a spec whose secrets or uploads the project does not have."""

import grpc

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.errors import ApiError, Violation
from skerry_runs.launch import uploads_of
from skerry_runs.secret_store import SecretStore
from skerry_runs.upload_store import UploadStore
from skerry_spec.references import secret_names


class Requirements:
    def __init__(self, secrets: SecretStore, uploads: UploadStore) -> None:
        self._secrets = secrets
        self._uploads = uploads

    async def check(self, project: str, spec: RunSpec) -> None:
        fields = secret_names(spec)
        if missing := await self._secrets.missing(project, fields):
            remedy = "project {} has no secret {name}; set it with `skerry secret set {name}`"
            problems = [
                Violation(fields[name], remedy.format(project, name=name)) for name in missing
            ]
            raise _unmet("SECRET_MISSING", problems)
        ready = await self._uploads.use(project, uploads_of(spec))
        digests = {f"files[{n}]": one.upload for n, one in enumerate(spec.files)}
        digests |= {f"repos[{n}]": one.upload for n, one in enumerate(spec.repos)}
        problems = [
            Violation(f"{field}.upload", "the server has no such upload; send it again")
            for field, digest in digests.items()
            if digest and digest not in ready
        ]
        if problems:
            raise _unmet("UPLOAD_MISSING", problems)


def _unmet(reason: str, problems: list[Violation]) -> ApiError:
    message = "\n".join(f"{field}: {description}" for field, description in problems)
    return ApiError(grpc.StatusCode.FAILED_PRECONDITION, reason, message, problems)
