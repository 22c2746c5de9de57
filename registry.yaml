# Which distribution serves which model_type, file format, engine or GPU vendor, and where to install it from.
# modelsizer reads this only to say what to install; what runs is decided by entry points.

third_party: {}

# `make generated` writes everything below from the plugins' pyproject.toml files.
first_party:
  modelsizer-amd:
    source: plugins/amd
  modelsizer-apple:
    source: plugins/apple
  modelsizer-dense:
    source: plugins/dense
    architectures: [llama]
  modelsizer-gguf:
    source: plugins/gguf
  modelsizer-hybrid:
    source: plugins/hybrid
  modelsizer-intel:
    source: plugins/intel
  modelsizer-llamacpp:
    source: plugins/llamacpp
  modelsizer-mla:
    source: plugins/mla
  modelsizer-moe:
    source: plugins/moe
  modelsizer-multimodal:
    source: plugins/multimodal
  modelsizer-nvidia:
    source: plugins/nvidia
  modelsizer-qwen-vl:
    source: plugins/qwen-vl
  modelsizer-safetensors:
    source: plugins/safetensors
  modelsizer-transformers:
    source: plugins/transformers
  modelsizer-vllm:
    source: plugins/vllm
