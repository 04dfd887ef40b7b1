import os

import pytest

from skerry import InputError, NotFoundError
from tests.api.trees import commit_all, write
from tests.support.system import task, unique_name

MIB = 1 << 20


def stages(reports, label):
    return list(dict.fromkeys(report.stage for report in reports if report.label == label))


def test_inputs_reach_the_job_and_are_sent_once(system, tmp_path):
    write(tmp_path, {"repo/script": "old", "notes": unique_name()})
    commit_all(tmp_path / "repo")
    write(tmp_path, {"repo/script": (script := unique_name())})
    files = [{"local_path": "notes", "path": "in/notes"}]
    spec = task("cat script in/notes", repos=[{"local_path": "repo"}], files=files)
    first, second = [], []

    ready = system.client.upload_inputs(spec, tmp_path, first.append)

    assert system.client.upload_inputs(spec, tmp_path, second.append) == ready
    assert stages(first, "repo") == stages(first, "notes") == ["packing", "uploading", "done"]
    assert stages(second, "repo") == ["packing", "skipped"]
    assert spec.files[0].upload == spec.repos[0].upload == ""
    assert system.log(system.run(ready)).decode() == script + (tmp_path / "notes").read_text()


def test_nothing_is_packed_if_any_entry_is_too_large(system, tmp_path):
    write(tmp_path, {"small": "", "data/huge": ""})
    os.truncate(tmp_path / "data/huge", 1 << 30)
    spec, reports = task("true", files=[{"local_path": "small"}, {"local_path": "data"}]), []

    with pytest.raises(InputError, match=r"256 MiB.*'huge' \(1 GiB\)") as caught:
        system.client.upload_inputs(spec, tmp_path, reports.append)

    assert (caught.value.field, reports) == ("files[1]", [])


def test_an_upload_resumes_after_the_server_restarts(system, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(3 * MIB))
    offsets = []

    def crash_midway(report):
        if report.stage == "uploading":
            offsets.append(report.done_bytes // MIB)
            if offsets == [0, 1, 2]:
                system.kill("runs")

    spec = task("wc -c <data", files=[{"local_path": "data"}])
    ready = system.client.upload_inputs(spec, tmp_path, crash_midway)

    assert offsets == [0, 1, 2, 3]
    assert int(system.log(system.run(ready))) == 3 * MIB


def test_secrets_are_set_listed_and_deleted(system):
    client, name = system.client, unique_name("secret")

    assert client.set_secret(name, "value").name == name
    assert name in [secret.name for secret in client.list_secrets()]
    client.delete_secret(name)
    assert name not in [secret.name for secret in client.list_secrets()]
    with pytest.raises(NotFoundError):
        client.delete_secret(name)
