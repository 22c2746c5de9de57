"""From the files of a source to one `Checkpoint`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from modelsizer.plugin import Checkpoint, DamagedFileError, Files, StoredTensor
from modelsizer_gguf.caches import with_engine_caches
from modelsizer_gguf.choice import Offer, Offers, is_gguf_name, offer_of
from modelsizer_gguf.cursor import damaged
from modelsizer_gguf.ggml import TYPES
from modelsizer_gguf.header import MAGIC, Header
from modelsizer_gguf.keys import Keys, header_config
from modelsizer_gguf.quants import name_of_file_type


def read(files: Files) -> Checkpoint | None:
    named, offers = files.origin.file, Offers(files.names)
    if not (_is_gguf(files, named) if named else offers.all):
        return None
    chosen, warnings = (offer_of(named), ()) if named else offers.choose(files.origin)
    choice_warnings = warnings
    header, tensors = _read_parts(files, chosen)
    projector = offer_of(files.origin.projector) if files.origin.projector else offers.projector_for(chosen)
    projector_bytes = None
    try:
        projector_bytes = sum(tensor.bytes for tensor in _read_parts(files, projector)[1]) if projector else None
    except DamagedFileError as error:
        warnings += (f"The projector is left out. {error}",)
    used = {*chosen.parts, *(projector.parts if projector and projector_bytes else ())}
    variant = chosen.tag or name_of_file_type(header.keys.get("general.file_type"))
    config = header_config(header.keys, tensors, header.file.label)
    checkpoint = Checkpoint(
        format="gguf",
        tensors=tensors,
        files=chosen.parts,
        ignored_files=() if named else tuple(name for name in files.names if is_gguf_name(name) and name not in used),
        metadata=header.keys,
        variant=variant if named or len(offers.all) == 1 else offers.variant(chosen),
        variants=() if named else tuple(map(offers.variant, offers.quants_of(chosen))),
        projector_bytes=projector_bytes,
        projector_file=projector.parts[0] if projector and projector_bytes else None,
        choice_warnings=choice_warnings,
        verify=_library_tensor_names,
        config=config,
        warnings=warnings + _type_warnings(tensors),
    )
    return with_engine_caches(checkpoint, Keys(config))


def _library_tensor_names(path: str) -> list[str]:
    from gguf import GGUFReader

    return [tensor.name for tensor in GGUFReader(path).tensors]


def _is_gguf(files: Files, name: str) -> bool:
    return is_gguf_name(name) or files.open(name).read(0, len(MAGIC)) == MAGIC


def _read_parts(files: Files, offer: Offer) -> tuple[Header, tuple[StoredTensor, ...]]:
    """The first part's header, which describes the model, and the tensors of all parts."""

    def read_part(name: str) -> tuple[Header, tuple[StoredTensor, ...]]:
        header = Header(files.open(name))
        _check_place(header, offer.parts.index(name), len(offer.parts))
        return header, header.read_tensors(name)

    parts = files.map(read_part, offer.parts)
    first, tensors = parts[0][0], tuple(tensor for _, part in parts for tensor in part)
    if first.keys.get("split.tensors.count", len(tensors)) != len(tensors) and len(parts) > 1:
        raise damaged(first.file, f"its parts hold {len(tensors):,} tensors, which is not the number that it states")
    for name, count in Counter(tensor.name for tensor in tensors).most_common(1):
        if count > 1:
            raise damaged(first.file, f"it has the tensor {name[:64]!r} {count} times")
    return first, tensors


def _check_place(header: Header, index: int, count: int) -> None:
    """Parts find each other by name, so a part under another name must not pass for the whole."""
    keys: Mapping[str, Any] = header.keys
    stated_index, stated_count = keys.get("split.no", index), keys.get("split.count", count)
    if type(stated_index) is not int or type(stated_count) is not int:
        raise damaged(header.file, "its split.no or split.count is not a whole number")
    # Merging leaves the keys behind, with a count of 0.
    if stated_count and (stated_index, stated_count) != (index, count):
        raise DamagedFileError(
            f"{header.file.label}: it is part {stated_index + 1} of {stated_count}, which its name does not say. "
            f"Give each part its name back, such as NAME-{stated_index + 1:05}-of-{stated_count:05}.gguf."
        )


def _type_warnings(tensors: tuple[StoredTensor, ...]) -> tuple[str, ...]:
    strange = ", ".join(sorted({tensor.dtype for tensor in tensors} - TYPES.keys())[:8])
    return (f"Tensors of an unknown type ({strange}) are sized from their offsets.",) if strange else ()
