"""The weights and geometry of the model that a header describes."""

from modelsizer.plugin import Architecture, Gap, Geometry, Part, Role, StoredTensor, Tower, Weight
from modelsizer_gguf.keys import Keys
from modelsizer_gguf.names import NAMES_BY_ROLE, split_name

_ROLES_BY_NAME = {name: role for role, name in NAMES_BY_ROLE.items()}
# Buffers in transformers, so that a header and a config give one total.
_BUFFERS = ("exp_probs_b", "layer_output_scale")
# A layer that shares another's cache still stores these.
_CACHE_MAKERS = ("attn_k", "attn_v", "attn_k_norm")


def describe(keys: Keys) -> Architecture:
    layers = keys.layers if "block_count" in keys.own else None
    weights = tuple(_weight(keys, tensor, layers) for tensor in keys.tensors if tensor.parameters)
    empty = Gap(part=Part.TEXT, reason=f"{keys.header.file} holds no weights. Use a file of the model itself.")
    return Architecture(weights=weights, geometry=_geometry(keys, layers), gaps=() if weights else (empty,))


def _weight(keys: Keys, tensor: StoredTensor, layers: int | None) -> Weight:
    layer, stem = split_name(tensor.name)
    role = _ROLES_BY_NAME.get(stem) or _other_role(tensor)
    part = _tower_part(keys, tensor.name) or Part.TEXT
    if layer is not None and layers is not None and layer >= layers:
        part = Part.DRAFT
    elif stem in _BUFFERS or (stem in _CACHE_MAKERS and layers and (layer or 0) >= keys.cached_layers):
        part = Part.UNUSED
    if role.is_routed_expert and len(tensor.shape) > 1:
        copies = tensor.shape[0]
        active = min(copies, keys.own.count("expert_used_count", copies))
        return Weight(
            name=tensor.name, shape=tensor.shape[1:], role=role, part=part, layer=layer, copies=copies, active=active
        )
    return Weight(name=tensor.name, shape=tensor.shape, role=role, part=part, layer=layer)


def _other_role(tensor: StoredTensor) -> Role:
    if "_norm" in tensor.name:
        return Role.NORM
    return Role.LINEAR if len(tensor.shape) > 1 and tensor.name.endswith(".weight") else Role.PARAMETER


def _tower_part(keys: Keys, name: str) -> Part | None:
    """Towers are in a projector file, or in Ollama's conversions beside the text model."""
    if name.startswith(("a.", "mm.a.")):
        return Part.OTHER
    return Part.VISION if keys.architecture == "clip" or name.startswith(("v.", "mm.")) else None


def _geometry(keys: Keys, layers: int | None) -> Geometry:
    own, shapes = keys.own, {tensor.name: tensor.shape for tensor in keys.tensors}
    query_heads = keys.most("attention.head_count")
    has_width = "attention.key_length" in own or (query_heads and "embedding_length" in own)
    embedding = shapes.get("token_embd.weight")
    return Geometry(
        max_context=own.optional_size("context_length"),
        hidden_size=own.optional_size("embedding_length"),
        layers=layers,
        vocabulary=embedding[0] if embedding else own.optional_size("vocab_size"),
        tied="output.weight" not in shapes if embedding else None,
        query_heads=query_heads,
        kv_heads=keys.most("attention.head_count_kv") or query_heads,
        head_dim=own.optional_size("attention.key_length_mla") or (keys.head_dim("key") if has_width else None),
        rope_dim=own.optional_size("rope.dimension_count"),
        experts=own.optional_size("expert_count"),
        experts_per_token=own.optional_size("expert_used_count"),
        vision=_tower(keys) if "vision.block_count" in own else None,
    )


def _tower(keys: Keys) -> Tower:
    layers, width, heads, patch = (
        keys.own.optional_size(f"vision.{key}")
        for key in ("block_count", "embedding_length", "attention.head_count", "patch_size")
    )
    return Tower(layers=layers, hidden_size=width, heads=heads, patch_size=patch)
