"""Which tower each of LLaVA's kin has, and the one that it gets if its config has none."""

from modelsizer.plugin import Config, UnknownError
from modelsizer_multimodal.towers import CLIP, PIXTRAL, SIGLIP, VIT_LARGE, borrowed_config


def llava_tower(config: Config) -> Config:
    if "mm_vision_tower" in config and "vision_config" not in config:
        raise UnknownError(
            f"{config.file} is in the layout of LLaVA's own code, which only names the vision tower. "
            "Size the model's transformers conversion, such as those under llava-hf."
        )
    return borrowed_config(config, CLIP, {**VIT_LARGE, "image_size": 336, "patch_size": 14})


def onevision_tower(config: Config) -> Config:
    if_absent = {
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_hidden_layers": 26,
        "num_attention_heads": 16,
        "image_size": 384,
        "patch_size": 14,
        "vision_use_head": False,
    }
    return borrowed_config(config, SIGLIP, if_absent)


def mistral3_tower(config: Config) -> Config:
    return borrowed_config(config, PIXTRAL, {"image_size": 1540, "patch_size": 14})
