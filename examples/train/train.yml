# Runs a script from a local folder, on an uploaded file, with a secret:
#   printf my-token | skerry secret set HUB_TOKEN
#   skerry apply -f examples/train/train.yml -- --epochs 300
type: task
name: train
repos:
  - code # It arrives as it is on disk, with uncommitted changes.
files:
  - points.csv:data/points.csv
env:
  - HUB_TOKEN=${{ secrets.HUB_TOKEN }}
commands:
  - python3 train.py data/points.csv ${{ run.args }}
max_duration: 10m
