"""The sizes that a built model's config states."""

from transformers import PreTrainedModel

from modelsizer.plugin import Geometry, Weight


def read_geometry(model: PreTrainedModel, weights: tuple[Weight, ...]) -> Geometry:
    text = model.config.get_text_config(decoder=True)
    return Geometry(model_type=text.model_type, max_context=getattr(text, "max_position_embeddings", None))
