# A place to work, from a shell (`skerry ssh dev`) or from the link that `apply` prints.
type: dev-environment
name: dev
ide: vscode
init:
  - echo "Ready"
inactivity_duration: 2h
