"""The index of a sharded checkpoint. It says which files to read; their headers say the rest."""

import posixpath
from collections import Counter
from collections.abc import Mapping

import attrs

from modelsizer.plugin import Config, Files

MAX_INDEX_BYTES = 256 << 20  # DeepSeek-V3's, among the largest, has 9 MB
_ENTRY_BYTES = 100  # a header's JSON for one tensor, apart from its name
_SPARE_BYTES = 4096  # for the header's metadata


@attrs.frozen(kw_only=True)
class Index:
    label: str
    header_bytes: Mapping[str, int]
    """For each shard, a little more than its header is likely to take."""
    tensor_count: int
    claimed_bytes: int | None

    def lists_any(self, files: Files) -> bool:
        """Converters often leave the original's index behind, and then none of its shards is there."""
        return not self.header_bytes.keys().isdisjoint(files.names)

    def disagreements(self, tensor_count: int, stored_bytes: int) -> list[str]:
        found = []
        if tensor_count != self.tensor_count:
            found.append(f"{self.label} lists {self.tensor_count:,} tensors, but the shards hold {tensor_count:,}.")
        # Some writers count the headers in.
        if self.claimed_bytes and not 0 <= self.claimed_bytes - stored_bytes <= sum(self.header_bytes.values()):
            found.append(f"{self.label} claims {self.claimed_bytes:,} bytes, but the shards hold {stored_bytes:,}.")
        return found


def read_index(files: Files, name: str) -> Index:
    document = Config.read(files.open(name), MAX_INDEX_BYTES)
    shard_of = document.child("weight_map").values
    if set(map(type, shard_of.values())) != {str}:
        raise document.error("weight_map", "must give each tensor's file")
    entry_bytes = _ENTRY_BYTES + sum(map(len, shard_of)) // len(shard_of)
    metadata = document.get("metadata")
    claimed = metadata.get("total_size") if isinstance(metadata, dict) else None
    return Index(
        label=document.file,
        header_bytes={
            posixpath.normpath(posixpath.join(posixpath.dirname(name), shard)): _SPARE_BYTES + count * entry_bytes
            for shard, count in sorted(Counter(shard_of.values()).items())
        },
        tensor_count=len(shard_of),
        claimed_bytes=claimed if isinstance(claimed, int) else None,
    )
