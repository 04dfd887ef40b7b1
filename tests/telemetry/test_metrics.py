"""The metrics of `skerry up`, and the dashboard and alerts that are made of them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from skerry.errors import SkerryError
from skerry_embedded.layout import SERVICES
from tests.support.gpus import StandInGpus
from tests.support.ports import free_ports
from tests.support.system import PRICED, System, task
from tests.support.waiting import PATIENCE, until

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
ON_A_GPU = "{type: task, commands: [sleep 600], resources: {gpu: 1}}"


class Scraper:
    def __init__(self, first_port):
        self._ports = {name: first_port + number for number, name in enumerate(SERVICES)}

    def page(self, service, path="/metrics"):
        url = f"http://127.0.0.1:{self._ports[service]}{path}"
        return httpx.get(url, trust_env=False, timeout=PATIENCE).raise_for_status().text

    def samples(self, service):
        families = text_string_to_metric_families(self.page(service))
        return [sample for family in families for sample in family.samples]

    def value(self, service, name, **labels):
        wanted = {"component": service, **labels}.items()
        named = [one for one in self.samples(service) if one.name == name]
        return sum(one.value for one in named if wanted <= one.labels.items())


@pytest.fixture(scope="module")
def first_port():
    return free_ports(len(SERVICES))[0]


@pytest.fixture(scope="module")
def system(tmp_path_factory, first_port):
    """One run has finished, one holds one of two GPUs, and one waits for both."""
    gpus = StandInGpus(tmp_path_factory.mktemp("gpus"), 2)
    system = System(tmp_path_factory.mktemp("home"), f"{PRICED}telemetry: {{port: {first_port}}}\n")
    system.environment["PATH"] = f"{gpus.folder}{os.pathsep}{os.environ['PATH']}"
    with system:
        system.run(task("true"))
        system.start(ON_A_GPU)
        system.client.apply_run(ON_A_GPU.replace("gpu: 1", "gpu: 2"))
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def scraper(system, first_port):
    return Scraper(first_port)


def promtool(*arguments, stdin=None):
    if not shutil.which("promtool"):
        pytest.skip("there is no promtool: install Prometheus")
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def alert_rules():
    groups = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard_queries():
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [one["expr"] for panel in dashboard["panels"] for one in panel.get("targets", ())]
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
            queries.append(f"max by ({found[2]}) ({found[1]})")
    return [query.replace("$__rate_interval", "5m") for query in queries]


@pytest.mark.parametrize("service", SERVICES)
def test_each_service_is_ready_and_its_page_is_well_formed(scraper, service):
    assert scraper.page(service, "/readyz") == "ready\n"
    assert scraper.value(service, "skerry_database_up") == 1
    promtool("check", "metrics", stdin=scraper.page(service))


def test_runs_hosts_and_gpus_are_counted(scraper):
    assert scraper.value("runs", "skerry_runs", project="main", status="running") == 1
    assert scraper.value("runs", "skerry_runs", status="queued") == 1
    assert scraper.value("runs", "skerry_submit_to_start_seconds_count", type="task") == 2
    assert scraper.value("runs", "skerry_submit_to_start_seconds_sum") > 0
    assert scraper.value("fleets", "skerry_hosts", project="main", state="busy") == 1
    assert scraper.value("fleets", "skerry_hosts") == 1
    assert scraper.value("fleets", "skerry_gpus", project="main") == 2
    assert scraper.value("fleets", "skerry_gpus_in_use", project="main") == 1


def test_spend_is_what_the_cost_report_says(system, scraper):
    before = float(system.client.get_cost_report().total_usd)

    until(lambda: scraper.value("metering", "skerry_spend_usd", project="main") >= before > 0)

    spent = scraper.value("metering", "skerry_spend_usd")
    assert spent <= float(system.client.get_cost_report().total_usd)
    assert scraper.value("metering", "skerry_spend_usd_per_hour", project="main") == 3600
    # Its GPU is half of 80%, and it holds a little of the rest.
    assert 0.4 < scraper.value("metering", "skerry_run_spend_usd_per_hour") / 3600 < 0.6


def test_calls_are_counted_by_method_and_code(system, scraper):
    def calls(name="skerry_rpcs_total", **labels):
        return scraper.value("runs", name, **labels)

    with pytest.raises(SkerryError):
        system.client.delete_secret("MISSING")
    with pytest.raises(SkerryError):
        list(system.client.stream_logs(next(system.client.list_runs()).id, attempt=9))

    until(lambda: calls(method="SecretService/DeleteSecret", code="NOT_FOUND") == 1)
    until(lambda: calls(method="RunService/StreamLogs", code="NOT_FOUND") == 1)
    assert calls(method="RunService/ApplyRun", code="OK") == 3
    assert calls("skerry_rpc_duration_seconds_count", method="RunService/ApplyRun") == 3
    assert calls("skerry_rpc_duration_seconds_count", method="RunService/StreamLogs") == 0
    assert calls("skerry_queue_batches_total", queue="capacity", outcome="done") >= 2
    assert calls("skerry_queue_wait_seconds_count", queue="capacity") >= 2


def test_the_dashboard_and_the_alerts_name_only_metrics_and_labels_that_exist(scraper):
    labels = {}
    for sample in (one for service in SERVICES for one in scraper.samples(service)):
        labels.setdefault(sample.name, {"job"}).update(sample.labels)

    for query in [*dashboard_queries(), *(rule["expr"] for rule in alert_rules())]:
        metrics = set(re.findall(r"\b(?:skerry|process)_\w+", query))
        assert metrics and metrics <= labels.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        matched = re.findall(r'(\w+)(?:=|!=|=~)"', query)
        for metric in metrics:
            assert {*grouped, *matched} <= labels[metric], query


def test_the_manual_names_every_metric(scraper):
    manual = (MONITORING.parents[1] / "docs/telemetry.md").read_text()
    pages = "".join(map(scraper.page, SERVICES))

    exported = set(re.findall(r"^# TYPE (skerry_\w+)", pages, re.MULTILINE))

    assert exported == set(re.findall(r"`(skerry_\w+)`", manual))


def test_every_query_of_the_dashboard_parses(tmp_path):
    rules = [{"record": f"q{n}", "expr": query} for n, query in enumerate(dashboard_queries())]
    (path := tmp_path / "rules.yml").write_text(
        yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]})
    )

    promtool("check", "rules", path)


def test_every_alert_fires_when_it_should():
    promtool("check", "rules", MONITORING / "alerts.yml")
    promtool("test", "rules", MONITORING / "alerts_test.yml")

    stories = yaml.safe_load((MONITORING / "alerts_test.yml").read_text())["tests"]
    checks = [check for story in stories for check in story["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in alert_rules()}
