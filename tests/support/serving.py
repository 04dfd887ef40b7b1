"""A service, applied and called as a user would, and a steady load on it."""

import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import httpx
import yaml

from skerry.runs.v1 import runs_pb2 as api
from tests.support.system import unique_name
from tests.support.waiting import PATIENCE, until

APP = Path(__file__).with_name("app.py")
PROBE = {"type": "http", "url": "/health", "interval": "1s"}


class App:
    def __init__(self, system, **keys):
        self.system, self.name = system, unique_name("app")
        self._folder = tempfile.TemporaryDirectory()
        self.control = Path(self._folder.name)
        self.env = {"CONTROL": str(self.control), "VERSION": "v1"}
        self.keys = {"port": "auto", "commands": [f"exec {sys.executable} -IS {APP}"], **keys}
        self.http = http_client(system.token)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.system.client.stop_run(self.name, abort=True)
        self.system.client.wait_run(self.name, "finished", PATIENCE)
        self._folder.cleanup()

    def text(self, env=(), **keys):
        self.env |= dict(env)
        self.keys |= keys
        return yaml.safe_dump({"type": "service", "name": self.name, "env": self.env, **self.keys})

    def apply(self, env=(), **keys):
        run = self.system.client.apply_run(self.text(env, **keys))
        self.url = run.url
        return run

    def apply_by_cli(self, env=(), check=True, **keys):
        text = self.text(env, **keys).encode()
        done = self.system.skerry("apply", "-f", "-", "-y", stdin=text, check=check)
        self.url = self.run().url
        return done

    def roll(self, env=(), **keys):
        self.apply(env, **keys)
        return self.settled()

    def run(self):
        return self.system.client.get_run(self.name)

    def until(self, condition):
        try:
            return until(lambda: condition(run := self.run()) and run)
        except AssertionError as error:
            raise AssertionError(f"gave up on {self.name}: {self.run().message}") from error

    def settled(self, count=None):
        def is_settled(run):
            wanted = run.service.desired_replicas
            is_complete = run.service.rollout == api.ROLLOUT_STATE_COMPLETE
            is_whole = len(live(run)) == len(ready(run)) == wanted
            return is_complete and is_whole and count in (None, wanted)

        return self.until(is_settled)

    def get(self, path="", **options):
        return self.http.get(self.url + path, **options)

    def tell(self, order, whom="all"):
        (self.control / f"{order}-{whom}").touch()

    def relieve(self, order, whom="all"):
        (self.control / f"{order}-{whom}").unlink()


def http_client(token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(headers=headers, timeout=PATIENCE, trust_env=False)


def ready(run):
    return [job for job in run.jobs if job.ready]


def live(run):
    return [job for job in run.jobs if not job.attempts[-1].HasField("end_time")]


class Load:
    """Callers that never retry. Envoy does not send a POST again either."""

    def __init__(self, app, methods=("GET", "POST", "POST"), pause=0.005):
        self.failures, self.answers = [], Counter()
        self._app, self._pause, self._is_over = app, pause, threading.Event()
        self._has_begun = threading.Semaphore(0)
        self._callers = [threading.Thread(target=self._call, args=[one]) for one in methods]

    def __enter__(self):
        for caller in self._callers:
            caller.start()
        for _ in self._callers:  # Or a rollout could be over before they begin.
            self._has_begun.acquire(timeout=PATIENCE)
        return self

    def __exit__(self, *_):
        self._is_over.set()
        for caller in self._callers:
            caller.join()

    def goes_on(self):
        before = self.answers.total()
        until(lambda: self.failures or self.answers.total() > before + 20, "more answers")
        assert self.failures == [], self.failures[:5]

    def _call(self, method):
        with http_client(self._app.system.token) as http:
            self._request(http, method)
            self._has_begun.release()
            while not self._is_over.wait(self._pause):
                self._request(http, method)

    def _request(self, http, method):
        try:
            reply = http.request(method, self._app.url)
            self.answers[reply.raise_for_status().json()["version"]] += 1
        except httpx.HTTPError as error:
            self.failures.append(f"{method}: {error!r}")
