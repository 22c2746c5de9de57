"""The ways in which a wrapper picks its text model."""

from modelsizer.plugin import Config, Module, blocks


def open_text_config(config: Config, usual_type: str, *, either_ties: bool = False) -> Config:
    """For a wrapper that takes any text model. Files leave out the 7B models' width, which the projector needs."""
    text = blocks.text_config(config, usual_type, either_ties=either_ties)
    return text.with_defaults(hidden_size=4096) if text.model_type in ("llama", "mistral", "qwen2") else text


def fixed_text_config(config: Config, text_type: str, *, either_ties: bool = False) -> Config:
    """For a wrapper that builds one type of text model, whatever name the file gives it."""
    return blocks.text_config(config, text_type, either_ties=either_ties).with_values(model_type=text_type)


def untied(model: Module, text: Config) -> Config:
    """For a wrapper that always has a head of its own."""
    blocks.warn_if_changed(model, text, tie_word_embeddings=False)
    return text.with_values(tie_word_embeddings=False)
