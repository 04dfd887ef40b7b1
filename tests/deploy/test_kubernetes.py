"""What a real kube-apiserver makes of the chart, with Pod Security `restricted` enforced."""

import pytest

from tests.deploy.apiserver import running_apiserver
from tests.deploy.chart import CHART, EVERYTHING, LEAST, VALUES, Release, helm
from tests.support.waiting import until

# The Prometheus Operator's own definition is not at hand, so a PodMonitor's fields go unchecked.
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
POD_MONITORS = {
    "metadata": {"name": "podmonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "PodMonitor", "plural": "podmonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": _ANYTHING},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_apiserver(tmp_path_factory.mktemp("kubernetes")) as cluster:
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        cluster.client.post(definitions, json=POD_MONITORS).raise_for_status()
        until(lambda: cluster.client.get("/apis/monitoring.coreos.com/v1/podmonitors").is_success)
        yield cluster


def pod_of(release, name):
    """Pod Security only warns of a Deployment. It refuses the pods, which nothing here makes."""
    template = release.pods[name]
    metadata = template["metadata"] | {"name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize(
    ("values", "name"),
    [("least", "skerry"), ("plaintext", "long" * 13), ("everything", "prod")],
)
def test_all_that_the_chart_renders_is_accepted_with_no_warning(cluster, values, name):
    cluster.add_namespace(values)
    release = Release(VALUES[values], name, values)
    pods = [pod_of(release, service) for service in release.pods]

    assert len(pods) == 5
    for manifest in release.objects + pods:
        assert cluster.create(values, manifest) == [], (manifest["kind"], manifest["metadata"])


@pytest.mark.parametrize(
    ("namespace", "change", "objection"),
    [
        ("misspelt", {"readynessProbe": {}}, 'unknown field "spec.containers[1].readynessProbe"'),
        ("unconfined", {"securityContext": {}}, 'violates PodSecurity "restricted'),
        ("no-volume", {"volumeMounts": [{"name": "gone", "mountPath": "/a"}]}, 'Not found: "gone"'),
    ],
)
def test_a_broken_pod_is_refused(cluster, namespace, change, objection):
    cluster.add_namespace(namespace)
    release = Release(LEAST)
    for account in release.all("ServiceAccount"):
        assert cluster.create(namespace, account) == []
    pod = pod_of(release, "agent-gateway")
    pod["spec"]["containers"][1] |= change

    (message,) = cluster.create(namespace, pod)

    assert objection in message
    assert cluster.client.get(f"/api/v1/namespaces/{namespace}/pods").json()["items"] == []


def test_helm_installs_and_upgrades_without_touching_the_keys(cluster):
    cluster.add_namespace("live")
    keys = {"metadata": {"name": "keys"}, "stringData": {"encryption-key": "precious"}}
    secrets = "/api/v1/namespaces/live/secrets"
    before = cluster.client.post(secrets, json=keys).raise_for_status().json()

    def upgrade(values):
        arguments = ("upgrade", "--install", "skerry", CHART, "--namespace", "live")
        done = helm(*arguments, values=values, kubeconfig=cluster.kubeconfig)
        assert done.returncode == 0, done.stderr
        gateway = cluster.client.get(
            "/apis/apps/v1/namespaces/live/deployments/skerry-agent-gateway"
        )
        return done.stdout, gateway.json()["spec"]["replicas"]

    notes, replicas = upgrade(LEAST)
    assert "SKERRY_ADDRESS=https://skerry.invalid:7420" in notes
    assert "exec deployment/skerry-agent-gateway" in notes
    assert replicas == 2
    assert upgrade(EVERYTHING)[1] == 3
    assert upgrade(LEAST)[1] == 2
    assert cluster.client.get(f"{secrets}/keys").json() == before
