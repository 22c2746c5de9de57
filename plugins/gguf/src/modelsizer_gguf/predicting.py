"""The GGUF that llama-quantize would write, from a real file or from a config."""

import attrs

from modelsizer.plugin import Basis, Checkpoint, Model, UnknownError
from modelsizer_gguf.keys import Keys, header_config
from modelsizer_gguf.mixing import keeps_mxfp4, quantized
from modelsizer_gguf.quants import Quant

_UNQUANTIZED = ("F32", "F16", "BF16")


def predict(model: Model, quant: Quant, *, imatrix: bool) -> Checkpoint:
    source = model.checkpoint
    if source is None or source.format != "gguf":
        from modelsizer_gguf.conversion.checkpoint import convert

        source = convert(model)
    keys = Keys(header_config(source.metadata, source.tensors, model.origin.name))
    if "block_count" not in keys.own or not source.tensors:
        raise UnknownError(f"{model.origin.name} holds no language model that llama-quantize would take.")
    tensors = quantized(keys, quant, imatrix=imatrix)
    metadata = {key: value for key, value in source.metadata.items() if not key.startswith("split.")}
    metadata["general.file_type"] = quant.file_type
    is_lossy = any(tensor.dtype not in _UNQUANTIZED and not keeps_mxfp4(keys, tensor) for tensor in source.tensors)
    warnings = () if source.files else source.warnings
    if quant.base != "MXFP4" and any(keeps_mxfp4(keys, tensor) for tensor in tensors):
        warnings += ("The experts stay MXFP4 in every quant, as in the files that are published for gpt-oss.",)
    return attrs.evolve(
        source,
        tensors=tensors,
        basis=Basis.ESTIMATED if is_lossy else source.basis,
        files=(),
        ignored_files=(),
        metadata=metadata,
        variant=quant.name,
        variants=(),
        config=header_config(metadata, tensors, model.origin.name),
        verify=None,
        warnings=warnings,
    )
