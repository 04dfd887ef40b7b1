"""Whether a spec needs a container, and the container that it gets."""

import math
import shlex
from dataclasses import dataclass

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.gateway.v1.internal_pb2 import Container, Volume
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_runs.resolution import CannotStart, Resolver
from skerry_spec.inputs import stays_in_job_folder

GB = 2**30
VERSION = "{python}"


@dataclass(frozen=True)
class Images:
    """For runs that name none. `{python}` stands for the version that a run asks for."""

    default: str
    python: str
    nvcc: str


def container_key(spec: RunSpec) -> str:
    """The first key that a plain process could not honour."""
    needs = {
        "image": spec.image,
        "entrypoint": spec.entrypoint,
        "user": spec.user,
        "privileged": spec.privileged,
        "volumes": any(not mount.optional for mount in spec.volumes),
        "repos": any(not stays_in_job_folder(spec, repo) for repo in spec.repos),
        "files": any(not stays_in_job_folder(spec, file) for file in spec.files),
    }
    return next((key for key, needed in needs.items() if needed), "")


def container_of(spec: RunSpec, grant: Grant, secrets: Resolver, images: Images) -> Container:
    cores, memory = spec.resources.cpu.count, spec.resources.memory
    most_cores = cores.max * 1000 if cores.HasField("max") else math.inf
    most_memory = memory.max_gb * GB if memory.HasField("max_gb") else math.inf
    return Container(
        image=spec.image or _default_image(spec, images),
        registry_username=secrets.resolve(spec.registry_auth.username),
        registry_password=secrets.resolve(spec.registry_auth.password),
        entrypoint=shlex.split(spec.entrypoint),
        args=spec.commands if spec.entrypoint else (),
        user=spec.user,
        privileged=spec.privileged,
        shm_bytes=round(spec.resources.shm_size_gb * GB),
        # Only what is stated becomes a limit: all that is held, up to the range's maximum.
        cpu_milli=round(min(grant.cpu_milli, most_cores)) if cores.ListFields() else 0,
        memory_bytes=round(min(grant.memory_bytes, most_memory)) if memory.ListFields() else 0,
        # A replica's port is published on loopback only, so that nothing bypasses `auth`.
        host_network=spec.nodes > 1 or (grant.whole_host and not spec.HasField("port")),
        volumes=[Volume(instance_path=one.instance_path, path=one.path) for one in spec.volumes],
    )


def _default_image(spec: RunSpec, images: Images) -> str:
    image = images.nvcc if spec.nvcc else images.python if spec.python else images.default
    if spec.python and spec.nvcc and VERSION not in image:
        raise CannotStart(
            f"The image for `nvcc`, {image}, is not chosen by Python version. Name an `image`, "
            f"or set `images.nvcc` in the server's config.yml to one with {VERSION} in its name."
        )
    return image.replace(VERSION, spec.python or "3.12")
