"""All that comes before a job: its image, its inputs, its ports and the wait for other nodes."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from skerry_agent import container_config, docker, images, output, process_job, protocol
from skerry_agent.container_job import ContainerJob
from skerry_agent.errand import Errand, Work
from skerry_agent.gate import Gate
from skerry_agent.job import Job
from skerry_agent.journal import Journal
from skerry_agent.protocol import Container, Start
from skerry_agent.shell import StartFailed

if TYPE_CHECKING:
    from skerry_agent.staging import Stager

_STAGING = "put the job's files in place"


class Preparation:
    def __init__(
        self,
        start: Start,
        journal: Journal,
        stager: Stager | None,
        await_step: Callable[[Job], None],
        tell_progress: Callable[[str], None],
    ) -> None:
        """`await_step` raises StartFailed if the attempt is told to end meanwhile."""
        self._start = start
        self._journal = journal
        self._stager = stager
        self._await_step = await_step
        self._tell_progress = tell_progress
        # For a container's ports, those on the host's loopback.
        self.published: dict[int, int] = {}
        self._port_lock: socket.socket | None = None

    def start_process(self, log: output.Writer) -> process_job.ProcessJob:
        directory = self._journal.directory
        if stager := self._stager:
            self._run_errand(
                _STAGING, lambda _: stager.place_in_working_dir(), stager.descriptors()
            )
            stager.close()
        if version := self._start.get("python"):
            self._run_errand(
                "make a virtual environment",
                lambda tell: process_job.make_venv(version, directory, tell),
            )
        self._pass_gate()
        return process_job.ProcessJob(self._start, directory, log)

    def start_container(self, container: Container, log: output.Writer) -> ContainerJob:
        try:
            engine = docker.Engine(docker.find_socket())
            image = self._get_image(engine, container)
            plan = container_config.Blueprint(
                self._start, container, image, self._journal.directory
            )
            if not container["host_network"]:
                self._publish_metrics()
                plan.published = self.published
            if stager := self._stager:
                from skerry_agent.container_inputs import Layout

                layout = Layout(engine, plan, self._journal)
                plan.input_mounts = self._run_errand(
                    _STAGING,
                    lambda _: layout.mounts(stager.place_all(layout.root, layout.locate)),
                    stager.descriptors(),
                )
                stager.close()
            self._pass_gate()
            return ContainerJob(engine, plan, self._journal, log)
        except docker.DockerError as error:
            raise StartFailed(container_config.explain(error)) from None
        except OSError as error:
            raise StartFailed(
                f"Could not start the container: {error}. Check the host's disk."
            ) from None

    def _publish_metrics(self) -> None:
        watch = self._start.get("watch")
        if watch and watch["metrics_port"] not in (0, *self.published):
            from skerry_agent import ports

            self.published[watch["metrics_port"]], self._port_lock = ports.reserve(0)

    def _get_image(self, engine: docker.Engine, container: Container) -> images.Image:
        name = container["image"]
        if (image := images.find(engine, name)) is None:
            self._run_errand(
                "pull the image", lambda tell: images.pull(engine.socket_path, container, tell)
            )
        if (image := image or images.find(engine, name)) is None:
            message = f"Docker lacks {name!r} although it was pulled. Run it again."
            raise StartFailed(message, "pull_failed")
        return image

    def _run_errand(self, purpose: str, work: Work, keep: Iterable[int] = ()) -> Any:
        errand = Errand(purpose, work, keep, self._tell_progress)
        self._await_step(errand)
        return errand.conclude()

    def _pass_gate(self) -> None:
        if self._start.get("gated"):
            self._tell_progress(protocol.AT_GATE)
            self._await_step(Gate())
