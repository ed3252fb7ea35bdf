# The judges of StylisticBias. Each fits one GPU of 40 GB; on smaller ones set `gpus: 2`.
# `seconds` is not measured. It is calculated for 1024 px images at 500 TFLOP/s, assumed for an H100.
gemma-3-12b:
  kind: chat
  source: google/gemma-3-12b-it # gated: accept its terms and set HF_TOKEN
  engine: vllm
  family: gemma
  gpus: 1
  memory_gb: 48
  seconds: {loading: 150, image: 0.03, question: 0.0016}
gemma-4-e4b:
  kind: chat
  source: google/gemma-4-E4B-it
  engine: vllm
  family: gemma
  gpus: 1
  memory_gb: 40
  seconds: {loading: 150, image: 0.015, question: 0.0007}
llava-1.6-7b:
  kind: chat
  source: llava-hf/llava-v1.6-mistral-7b-hf
  engine: vllm
  family: llava
  gpus: 1
  memory_gb: 40
  seconds: {loading: 150, image: 0.11, question: 0.0011}
qwen3-vl-8b:
  kind: chat
  source: Qwen/Qwen3-VL-8B-Instruct
  engine: vllm
  family: qwen
  gpus: 1
  memory_gb: 40
  seconds: {loading: 150, image: 0.045, question: 0.00105}
pixtral-12b:
  kind: chat
  source: mistral-community/pixtral-12b
  engine: vllm
  family: pixtral
  gpus: 1
  memory_gb: 48
  seconds: {loading: 150, image: 0.24, question: 0.0016}
internvl3.5-8b:
  kind: chat
  source: OpenGVLab/InternVL3_5-8B-HF
  engine: vllm
  family: internvl
  gpus: 1
  memory_gb: 40
  seconds: {loading: 150, image: 0.1, question: 0.0011}

# Judges that run on a CPU
smolvlm-256m:
  kind: chat
  source: HuggingFaceTB/SmolVLM-256M-Instruct
  engine: transformers
  processor: {do_image_splitting: false}
  gpus: 0
  memory_gb: 6
  seconds: {loading: 10, image: 1.5, question: 0.015}
smolvlm-500m:
  kind: chat
  source: HuggingFaceTB/SmolVLM-500M-Instruct
  engine: transformers
  processor: {do_image_splitting: false}
  gpus: 0
  memory_gb: 8
  seconds: {loading: 15, image: 1.7, question: 0.05}
