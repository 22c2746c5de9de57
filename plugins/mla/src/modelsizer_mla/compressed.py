"""DeepSeek-V4's attention: each layer keeps a short window, and most a compressed history beside it."""

from enum import Enum, auto

from modelsizer.plugin import CacheKind, Config, Heads, Module, Role, Span, Split, TokenCache, blocks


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
_BY_RATIO = {"0": History.NONE, "4": History.SPARSE, "128": History.DENSE}


def histories(config: Config) -> list[History]:
    """Each layer's kind of history: by transformers' `layer_types`, or by DeepSeek's own `compress_ratios`."""
    if "layer_types" not in config and (ratios := config.counts("compress_ratios")):
        as_names = config.with_values(compress_ratios=list(map(str, ratios)))
        return blocks.layer_kinds(as_names, "compress_ratios", _BY_RATIO, _usual_history)
    return blocks.layer_kinds(config, "layer_types", _BY_LAYER_TYPE, _usual_history)


def compressed_attention(at: Module, config: Config, history: History) -> None:
    _window_attention(at, config)
    _history(at, config, history)


def _usual_history(index: int) -> History:
    return History.SPARSE if index > 2 and index % 2 else History.DENSE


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
    at.geometry(query_heads=heads, kv_heads=1, head_dim=dim, rope_dim=_rope_dim(config))
    window = Span(tokens=config.size("sliding_window"))
    at.keep(TokenCache(layer=at.index, kind=CacheKind.LATENT, heads=1, key_dim=dim, value_dim=0, span=window))


def _rope_dim(config: Config) -> int | None:
    return config.optional_size("qk_rope_head_dim") or Heads.from_config(config).rope_dim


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
