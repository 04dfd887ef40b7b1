type: task
name: hello
env:
  GREETING: Hello from Skerry
commands:
  - echo "$GREETING, on $(uname -n)"
  - for step in 1 2 3; do echo "step $step of 3"; sleep 0.5; done
resources:
  cpu: 1
  memory: 256MB
