apiVersion: v2
name: skerry
description: An orchestrator for GPU work on hosts that you own or rent
type: application
version: 0.1.0
appVersion: 0.1.0
# For the `sleep` of a preStop hook: Envoy's image has no shell.
kubeVersion: ">=1.30.0-0"
