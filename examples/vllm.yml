# A model behind the project's OpenAI-compatible endpoint. It needs a host with Docker and a GPU.
type: service
name: qwen
image: vllm/vllm-openai:latest
commands:
  - exec vllm serve Qwen/Qwen2.5-7B-Instruct --host 0.0.0.0 --port 8000 --max-model-len 8192
port: 8000
model: Qwen/Qwen2.5-7B-Instruct
resources:
  gpu: 24GB..:1
  shm_size: 8GB
volumes:
  - /var/cache/huggingface:/root/.cache/huggingface
probes:
  - {type: http, url: /health, interval: 5s, restart_after: 12}
replicas: 0..4
scaling: {metric: concurrency, target: 16}
rollout: {deadline: 20m}
