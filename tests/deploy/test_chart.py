"""The chart's parts agree with each other, and with the architecture."""

import base64
import itertools

import pytest

from tests.deploy.chart import (
    CHART,
    EVERYTHING,
    LEAST,
    SERVICES,
    VALUES,
    Release,
    containers,
    helm,
    ports,
    variables,
)
from tests.deploy.source import peers_of

GATEWAY = "agent-gateway"


@pytest.fixture(params=VALUES)
def release(request):
    return Release(VALUES[request.param])


@pytest.mark.parametrize("values", [{}, *VALUES.values()], ids=["defaults", *VALUES])
def test_helm_lint_passes(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_all_that_is_missing_is_named_at_once():
    done = helm("template", "skerry", CHART, values={})

    assert done.returncode != 0
    named = {line.split(":")[0].strip() for line in done.stderr.splitlines()}
    secrets = {f"{one}.secretName" for one in ("keys", "database", "tls", "mtls")}
    assert {"image.repository", "publicHost", *secrets} <= named


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"runs": {"replica": 3}}, "replica"),
        ({"tls": {"enabled": "false"}}, "/tls/enabled"),
        ({"publicHost": "https://skerry.invalid"}, "/publicHost"),
        ({"service": {"ports": {"api": 70000}}}, "/service/ports/api"),
        ({"config": {"text": "log_limit: 1GB", "secretName": "config"}}, "keep one of them"),
        ({"podMonitor": {"enabled": True}}, "networkPolicy.scrapers"),
    ],
)
def test_a_bad_value_is_refused_by_name(change, named):
    done = helm("template", "skerry", CHART, values=LEAST | change)

    assert done.returncode != 0
    assert named in done.stderr


def test_by_default_each_service_has_two_replicas_and_a_disruption_budget():
    release = Release(LEAST)
    replicas = {name: one["spec"]["replicas"] for name, one in release.deployments.items()}
    budgets = [one["spec"]["selector"]["matchLabels"] for one in release.all("PodDisruptionBudget")]

    assert replicas == dict.fromkeys(SERVICES, 2)
    assert sorted(map(release.selected_by, budgets)) == sorted([name] for name in SERVICES)


def test_a_deployment_selects_and_spreads_only_its_own_pods(release):
    for name, deployment in release.deployments.items():
        spreads = release.pods[name]["spec"]["topologySpreadConstraints"]
        for selector in [deployment["spec"]["selector"], *(s["labelSelector"] for s in spreads)]:
            assert release.selected_by(selector["matchLabels"]) == [name]


def test_services_and_probes_lead_to_ports_that_are_listened_on(release):
    for service in release.all("Service"):
        (name,) = release.selected_by(service["spec"]["selector"])
        targets = {port["targetPort"] for port in service["spec"]["ports"]}
        assert targets <= ports(*containers(release.pods[name])).keys()
    for pod in release.pods.values():
        assert set(ports(*containers(pod)).values()) == listened_on(pod)
        for container in pod["spec"]["containers"]:
            probes = [probe for key, probe in container.items() if key.endswith("Probe")]
            probed = {(probe.get("httpGet") or probe["tcpSocket"])["port"] for probe in probes}
            assert probed and probed <= ports(container).keys()


def test_the_pod_monitor_scrapes_every_service():
    release = Release(EVERYTHING)
    (monitor,) = release.all("PodMonitor")
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]

    assert set(release.selected_by(monitor["spec"]["selector"]["matchLabels"])) == set(SERVICES)
    for pod in release.pods.values():
        service = pod["spec"]["containers"][0]
        scraped = ports(service)[endpoint["port"]]
        assert variables(service)["SKERRY_TELEMETRY_LISTEN"] == f"0.0.0.0:{scraped}"


def listened_on(pod):
    settings = [item for one in containers(pod) for item in variables(one).items()]
    return {int(value.split(":")[1]) for name, value in settings if name.endswith("_LISTEN")}


def configured_calls(release):
    """Each caller, callee and port that an address in a pod's environment stands for."""
    for caller, pod in release.pods.items():
        for value in (value for one in containers(pod) for value in variables(one).values()):
            host, _, port = (value or "").partition(":")
            if host.endswith(".svc"):
                yield caller, release.behind(host), int(port)


def rules(release, name, direction):
    return [
        rule
        for policy in release.all("NetworkPolicy")
        if name in release.selected_by(policy["spec"]["podSelector"]["matchLabels"])
        for rule in policy["spec"].get(direction, [])
    ]


def openings(release, name, direction):
    """Each service and port that a pod's policies allow. The rest of the world is None."""
    for rule in rules(release, name, direction):
        for peer, port in itertools.product(rule.get("from", rule.get("to", [{}])), rule["ports"]):
            selector = peer.get("podSelector")
            for other in release.selected_by(selector["matchLabels"]) if selector else [None]:
                yield other, port["port"]


def test_each_service_has_the_addresses_of_those_that_its_code_calls(release):
    for name, pod in release.pods.items():
        settings = variables(pod["spec"]["containers"][0])
        for variable, callee in peers_of(name).items():
            assert release.behind(settings[variable].split(":")[0]) == callee
    for _, callee, port in configured_calls(release):
        assert port in listened_on(release.pods[callee])


@pytest.mark.parametrize("values", ["least", "everything"])
def test_the_policies_allow_the_calls_that_are_made_and_no_others(values):
    release = Release(VALUES[values])
    out = {(a, b, port) for a in SERVICES for b, port in openings(release, a, "egress") if b}
    into = {(a, b, port) for b in SERVICES for a, port in openings(release, b, "ingress") if a}
    by_code = {(name, callee) for name in SERVICES for callee in peers_of(name).values()}
    by_envoy = {(GATEWAY, name) for name in SERVICES}

    assert out == into == set(configured_calls(release))
    assert {(a, b) for a, b, _ in out} == by_code | by_envoy


def test_the_policies_deny_by_default_and_open_only_what_each_service_needs():
    release = Release(LEAST | {"redis": {"secretName": "redis"}})

    def outside(direction):
        found = {name: openings(release, name, direction) for name in SERVICES}
        return {name: {port for other, port in its if not other} for name, its in found.items()}

    (deny,) = [one["spec"] for one in release.all("NetworkPolicy") if "egress" not in one["spec"]]
    assert deny["policyTypes"] == ["Ingress", "Egress"] and "ingress" not in deny
    assert set(release.selected_by(deny["podSelector"]["matchLabels"])) == set(SERVICES)
    assert outside("ingress") == {name: set() for name in SERVICES} | {GATEWAY: {7420, 7421, 7422}}
    assert outside("egress") == {
        "runs": {53, 5432},
        "fleets": {53, 5432, 443},
        "offers": {53, 5432, 443, 6379},
        "metering": {53, 5432},
        GATEWAY: {53, 5432, 22},
    }


def test_a_container_gets_only_the_secrets_that_it_needs():
    given = {}
    for pod in Release(EVERYTHING).pods.values():
        volumes = {one["name"]: one.get("secret") for one in pod["spec"]["volumes"]}
        for one in containers(pod):
            mounted = filter(None, (volumes[mount["name"]] for mount in one["volumeMounts"]))
            sources = [variable.get("valueFrom", {}) for variable in one.get("env", [])]
            given[one["name"]] = {
                *(secret["secretName"] for secret in mounted),
                *(source["secretKeyRef"]["name"] for source in sources if "secretKeyRef" in source),
                *(source["secretRef"]["name"] for source in one.get("envFrom", [])),
            }

    common, clouds = {"keys", "database", "mtls", "skerry-config"}, {"cloud-env", "cloud-files"}
    assert given == {
        **dict.fromkeys(("runs", "metering", GATEWAY), common),
        "fleets": common | clouds,
        "offers": common | clouds | {"redis"},
        **dict.fromkeys(("envoy", "envoy-config"), frozenset({"tls", "mtls"})),
    }


def test_the_only_secret_that_the_chart_makes_is_the_config_and_a_change_restarts_the_pods():
    release = Release(EVERYTHING)
    changed = Release(EVERYTHING | {"config": {"text": "host_grace: 6m"}})
    (secret,) = release.all("Secret")

    assert base64.b64decode(secret["data"]["config.yml"]).decode() == EVERYTHING["config"]["text"]
    assert Release(LEAST).all("Secret") == []
    assert all(release.pods[name] != changed.pods[name] for name in SERVICES)


def test_plaintext_is_allowed_only_when_it_is_asked_for():
    def allowed(values):
        everyone = [one for pod in Release(values).pods.values() for one in containers(pod)]
        return {one["name"] for one in everyone if "SKERRY_ALLOW_PLAINTEXT" in variables(one)}

    assert allowed(LEAST) == set()
    assert allowed(LEAST | {"tls": {"enabled": False}}) == {"envoy-config"}
    assert allowed(LEAST | {"mtls": {"enabled": False}}) == set(SERVICES)


def test_a_gateway_outlasts_its_envoy_and_stays_findable_until_then(release):
    pod = release.pods[GATEWAY]["spec"]
    gateway, envoy = (one["lifecycle"]["preStop"] for one in pod["containers"])
    gateway_seconds = int(gateway["exec"]["command"][-1].split("sleep")[1].split()[0])
    listed = [one for one in release.all("Service") if one["spec"].get("publishNotReadyAddresses")]

    assert envoy["sleep"]["seconds"] < gateway_seconds < pod["terminationGracePeriodSeconds"] - 10
    assert [one["metadata"]["name"] for one in listed] == ["skerry-agent-gateway"]


@pytest.mark.parametrize(
    ("change", "url"),
    [
        ({}, "https://skerry.invalid:7421"),
        ({"config": {"text": "services: {domain: a.invalid}"}}, "https://skerry.invalid:7421"),
        ({"config": {"text": "services: {url: https://a.invalid}"}}, None),
        ({"servicesUrl": "https://b.invalid"}, "https://b.invalid"),
    ],
)
def test_the_services_url_has_a_default_that_does_not_override_the_configs(change, url):
    (runs,) = containers(Release(LEAST | change).pods["runs"])
    assert variables(runs).get("SKERRY_SERVICES_URL") == url
