"""DeepSeek-V4: each layer keeps a short window, and most a compressed history beside it."""

from enum import Enum, auto

from modelsizer.plugin import CacheKind, Config, Module, Role, Span, Split, TokenCache, blocks, family

_EXPERT_NAMES = ("w1", "w3", "w2")


class History(Enum):
    NONE = auto()
    SPARSE = auto()
    """Lightly compressed in overlapping groups, of which an indexer picks some."""
    DENSE = auto()
    """Heavily compressed, and read whole."""


_BY_LAYER_TYPE = {
    "sliding_attention": History.NONE,
    "compressed_sparse_attention": History.SPARSE,
    "heavily_compressed_attention": History.DENSE,
}
_LAYER_TYPE_BY_RATIO = {0: "sliding_attention", 4: "compressed_sparse_attention", 128: "heavily_compressed_attention"}


@family(
    vocab_size=129280,
    hidden_size=4096,
    num_hidden_layers=43,
    num_attention_heads=64,
    max_position_embeddings=1048576,
    head_dim=512,
    q_lora_rank=1024,
    o_groups=8,
    o_lora_rank=1024,
    sliding_window=128,
    compress_rates={"compressed_sparse_attention": 4, "heavily_compressed_attention": 128},
    index_n_heads=64,
    index_head_dim=128,
    moe_intermediate_size=2048,
    n_routed_experts=256,
    num_experts_per_tok=6,
    hc_mult=4,
    num_nextn_predict_layers=1,
)
def deepseek_v4(config: Config, model: Module) -> None:
    config = config.with_overrides(n_routed_experts="num_local_experts", moe_intermediate_size="intermediate_size")
    blocks.warn_if_changed(model, config, n_shared_experts=1, num_key_value_heads=1, attention_bias=False)
    layers = blocks.decoder(model, config, body="", embedding="embed", head="head")
    for layer, history in zip(layers, _histories(config), strict=True):
        _layer(layer, config, history)
    _merge_streams(model.within(width=config.size("hidden_size")), config)
    for layer in blocks.draft_stack(model, config, "mtp", config.depth("num_nextn_predict_layers", least=0)):
        layer.norm("enorm", "hnorm", "norm")
        for name in ("e_proj", "h_proj"):
            layer.linear(name, layer.width, layer.width)
        _layer(layer, config, History.NONE)
        _merge_streams(layer, config)


def _histories(config: Config) -> list[History]:
    if "layer_types" not in config and (ratios := config.counts("compress_ratios")):
        types = [_LAYER_TYPE_BY_RATIO.get(ratio, str(ratio)) for ratio in ratios]
        config = config.with_values(compress_ratios=types).with_aliases(layer_types="compress_ratios")
    return blocks.layer_kinds(config, "layer_types", _BY_LAYER_TYPE, _usual_history)


def _usual_history(index: int) -> History:
    return History.SPARSE if index > 2 and index % 2 else History.DENSE


def _layer(layer: Module, config: Config, history: History) -> None:
    layer.norm("attn_norm", "ffn_norm")
    blocks.hyper_connections(layer, config.size("hc_mult"))
    _window_attention(layer / "attn", config)
    _history(layer / "attn", config, history)
    _experts(layer / "ffn", config)


def _experts(at: Module, config: Config) -> None:
    width = config.size("moe_intermediate_size")
    count, per_token = blocks.routing(config, "n_routed_experts")
    blocks.experts(at, width, count=count, per_token=per_token, names=_EXPERT_NAMES)
    blocks.balancing_bias(at, count, "gate.bias")
    blocks.shared_expert(at / "shared_experts", width, names=_EXPERT_NAMES, bias=config.flag("mlp_bias"))


def _window_attention(at: Module, config: Config) -> None:
    """All heads read one vector a token, as key and as value. The output is projected in groups of heads."""
    heads, dim, query_rank = config.size("num_attention_heads"), config.size("head_dim"), config.size("q_lora_rank")
    groups, group_rank = config.size("o_groups"), config.size("o_lora_rank")
    if heads * dim % groups:
        raise config.error("o_groups", f"must divide the heads' joint width, {heads * dim}")
    at.linear("wq_a", query_rank, at.width, Role.LATENT_QUERY_DOWN)
    at.norm("q_norm", width=query_rank)
    at.linear("wq_b", heads * dim, query_rank, Role.LATENT_QUERY_UP)
    at.linear("wkv", dim, at.width, Role.LATENT_KV_DOWN)
    at.norm("kv_norm", width=dim)
    at.tensor("attn_sink", heads, split=Split.OUTPUT)
    at.linear("wo_a", groups * group_rank, heads * dim // groups, split=Split.OUTPUT)
    at.linear("wo_b", at.width, groups * group_rank, Role.ATTENTION_OUTPUT)
    rope_dim = config.count("qk_rope_head_dim", int(dim * config.number("partial_rotary_factor", 1 / 8)))
    at.geometry(query_heads=heads, kv_heads=1, head_dim=dim, rope_dim=rope_dim)
    window = Span(tokens=config.size("sliding_window"))
    at.keep(TokenCache(layer=at.index, kind=CacheKind.LATENT, heads=1, key_dim=dim, value_dim=0, span=window))


def _history(at: Module, config: Config, history: History) -> None:
    dim, rates = config.size("head_dim"), config.child("compress_rates")
    if history is History.DENSE:
        rate = config.size("compress_rate_hca", rates.size("heavily_compressed_attention"))
        _compressor(at / "compressor", CacheKind.LATENT, dim, rate, groups=1)
    elif history is History.SPARSE:
        rate = config.size("compress_rate_csa", rates.size("compressed_sparse_attention"))
        index_heads, index_dim = config.size("index_n_heads"), config.size("index_head_dim")
        _compressor(at / "compressor", CacheKind.LATENT, dim, rate, groups=2)
        _compressor(at / "indexer.compressor", CacheKind.INDEXER, index_dim, rate, groups=2)
        at.linear("indexer.wq_b", index_heads * index_dim, config.size("q_lora_rank"))
        at.linear("indexer.weights_proj", index_heads, at.width)


def _compressor(at: Module, kind: CacheKind, dim: int, rate: int, *, groups: int) -> None:
    """Makes one entry for each `rate` tokens, from the last `groups` groups of that many."""
    for name in ("wkv", "wgate"):
        at.linear(name, groups * dim, at.width)
    at.tensor("ape", rate, groups * dim)
    at.norm("norm", width=dim)
    waiting = groups * rate * 2 * groups * dim  # both projections of each token in those groups
    at.keep(
        TokenCache(
            layer=at.index,
            kind=kind,
            heads=1,
            key_dim=dim,
            value_dim=0,
            tokens_per_entry=rate,
            waiting_elements=waiting,
        )
    )


def _merge_streams(at: Module, config: Config) -> None:
    streams = config.size("hc_mult")
    blocks.stream_mixer(at, "hc_head", streams, outputs=streams, scales=1)
