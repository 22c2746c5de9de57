"""The KV cache and the recurrent state, to the byte."""

from modelsizer.plugin import SettingsError
from modelsizer_llamacpp.layers import KvRows
from modelsizer_llamacpp.layout import Layout
from modelsizer_llamacpp.settings import BLOCK_ELEMENTS, CACHE_BLOCK_BYTES, Cells, Settings, is_quantized
from modelsizer_llamacpp.shares import Share

FLOAT_BYTES = 4


def kv_bytes(layout: Layout, share: Share, cells: Cells) -> int:
    settings = cells.settings
    stream = sum(count * cells.within(rows.window) * cell_bytes(layout, rows, settings) for rows, count in share.rows)
    return settings.streams * stream


def cell_bytes(layout: Layout, rows: KvRows, settings: Settings) -> int:
    # Without flash attention V is stored transposed, and every layer's is as wide as the widest.
    value = rows.value if settings.flash_attention or not rows.value else layout.widest_rows.value
    key_block, value_block = CACHE_BLOCK_BYTES[settings.key_type], CACHE_BLOCK_BYTES[settings.value_type]
    return (rows.key * key_block + value * value_block) // BLOCK_ELEMENTS


def state_bytes(share: Share, settings: Settings) -> int:
    return FLOAT_BYTES * share.state_elements * settings.slots


def check_cache_types(layout: Layout, settings: Settings) -> None:
    """Raise `SettingsError` where llama-server would refuse to start."""
    if is_quantized(settings.value_type) and not settings.flash_attention:
        raise SettingsError("llama.cpp needs flash attention for a quantized V cache. Drop -ctv, or use -fa on.")
    odd_width = next((width for width in layout.head_widths if width % BLOCK_ELEMENTS), None)
    if odd_width and (is_quantized(settings.key_type) or is_quantized(settings.value_type)):
        raise SettingsError(
            f"llama.cpp quantizes a cache in blocks of {BLOCK_ELEMENTS}, which do not divide this model's heads of "
            f"{odd_width}. Drop -ctk and -ctv."
        )
