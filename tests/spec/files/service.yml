type: service
name: llama-chat
image: vllm/vllm-openai:v0.11.0
registry_auth:
  username: ci-bot
  password: ${{ secrets.registry }}
env:
  - HF_TOKEN
  - MODEL=meta-llama/Llama-3.1-8B-Instruct
commands:
  - vllm serve $MODEL --port 8000
port: 8000
model: meta-llama/Llama-3.1-8B-Instruct
replicas: 0..4
scaling:
  metric: rps
  target: 2.5
  scale_down_delay: 15m
probes:
  - type: http
    url: /health
    interval: 15s
    headers:
      - name: Authorization
        value: Bearer ${{ env.HF_TOKEN }}
    unready_after: 2
rollout: {max_surge: 25%, max_unavailable: 0, deadline: 10m, auto_rollback: true}
rate_limits:
  - prefix: /v1/
    rps: 4
    burst: 9
    key: {type: header, header: Authorization}
auth: false
resources:
  gpu: 24GB..
