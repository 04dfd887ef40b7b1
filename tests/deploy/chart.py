"""The Helm chart, and what it renders."""

import functools
import json
import os
import subprocess

import yaml

from tests.support.tools import REPOSITORY, tool

CHART = REPOSITORY / "deploy/helm/skerry"
SERVICES = ("runs", "fleets", "offers", "metering", "agent-gateway")

LEAST = {
    "image": {"repository": "registry.invalid/skerry"},
    "publicHost": "skerry.invalid",
    "keys": {"secretName": "keys"},
    "database": {"secretName": "database"},
    "tls": {"secretName": "tls"},
    "mtls": {"secretName": "mtls"},
}
PLAINTEXT = LEAST | {
    "tls": {"enabled": False},
    "mtls": {"enabled": False},
    "config": {"secretName": "config"},
    "service": {"type": "NodePort"},
    "networkPolicy": {"enabled": False},
    **{name: {"replicas": 1} for name in ("runs", "fleets", "offers", "metering", "gateway")},
}
_MONITORING = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
_OFFICE = "192.0.2.0/24"
_POOL = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["control"]}]}
EVERYTHING = LEAST | {
    "image": {"repository": "registry.invalid:5000/skerry", "tag": "1.10", "pullSecrets": ["pull"]},
    "redis": {"secretName": "redis", "secretKey": "uri"},
    "config": {"text": "# {{ not a template }}\nhost_grace: 5m\n"},
    "cloudCredentials": {
        "envSecretName": "cloud-env",
        "filesSecretName": "cloud-files",
        "serviceAccountAnnotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/skerry"},
    },
    "service": {
        "type": "LoadBalancer",
        "annotations": {"example.com/internal": "true"},
        "loadBalancerSourceRanges": [_OFFICE],
        "ports": {"api": 443, "services": 8443, "ssh": 22},
    },
    "gateway": {"replicas": 3, "drainSeconds": 120},
    "extraEnv": [{"name": "SKERRY_LOG_LEVEL", "value": "warning"}],
    "extraVolumes": [{"name": "database-ca", "configMap": {"name": "database-ca"}}],
    "extraVolumeMounts": [{"name": "database-ca", "mountPath": "/etc/database-ca"}],
    "podAnnotations": {"example.com/team": "ml"},
    "podLabels": {"team": "ml", "app.kubernetes.io/name": "would-break-the-selectors"},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "control", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_POOL]}
        }
    },
    "priorityClassName": "system-cluster-critical",
    "networkPolicy": {
        "clients": [{"ipBlock": {"cidr": _OFFICE}}],
        "scrapers": [_MONITORING],
        "egress": {"extra": [{"to": [_MONITORING], "ports": [{"port": 4317}]}]},
    },
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}
VALUES = {"least": LEAST, "plaintext": PLAINTEXT, "everything": EVERYTHING}


def helm(*arguments, values, kubeconfig=os.devnull):
    """It knows of no cluster but the one that it is given."""
    return subprocess.run(
        [tool("helm", pinned=True), *arguments, "--values", "-"],
        input=json.dumps(values),
        env={"KUBECONFIG": str(kubeconfig), "HOME": str(REPOSITORY / ".tools/helm")},
        capture_output=True,
        text=True,
    )


@functools.cache
def _template(release, namespace, values):
    done = helm("template", release, CHART, "--namespace", namespace, values=json.loads(values))
    assert done.returncode == 0, done.stderr
    return done.stdout


class Release:
    def __init__(self, values, name="skerry", namespace="ml"):
        self.namespace = namespace
        text = _template(name, namespace, json.dumps(values))
        self.objects = [one for one in yaml.safe_load_all(text) if one]
        self.deployments = {
            one["spec"]["template"]["spec"]["containers"][0]["name"]: one
            for one in self.all("Deployment")
        }
        self.pods = {name: one["spec"]["template"] for name, one in self.deployments.items()}

    def all(self, kind):
        return [one for one in self.objects if one["kind"] == kind]

    def selected_by(self, labels):
        """The names of the services whose pods have these labels."""
        return [
            name
            for name, pod in self.pods.items()
            if labels.items() <= pod["metadata"]["labels"].items()
        ]

    def behind(self, host):
        """The service that a Service's DNS name leads to."""
        names = {f"{s['metadata']['name']}.{self.namespace}.svc": s for s in self.all("Service")}
        assert names[host]["spec"]["clusterIP"] == "None", "a caller must see every replica"
        (name,) = self.selected_by(names[host]["spec"]["selector"])
        return name


def containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def variables(container):
    return {one["name"]: one.get("value") for one in container.get("env", [])}


def ports(*some_containers):
    return {p["name"]: p["containerPort"] for one in some_containers for p in one.get("ports", [])}
