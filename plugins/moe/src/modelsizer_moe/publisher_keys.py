"""Families whose first configs were written for the publisher's own code, with keys that transformers does not read."""

from collections.abc import Callable

from modelsizer.plugin import Config, Module


def sparse_layers(config: Config, is_sparse: Callable[[int], bool]) -> list[bool]:
    """Which layers have experts, by `mlp_layer_types`. Without that key, `is_sparse(index)` tells."""
    count, types = config.depth("num_hidden_layers"), config.texts("mlp_layer_types")
    if not types:
        return [is_sparse(index) for index in range(count)]
    if len(types) < count or not {"dense", "sparse"}.issuperset(types):
        raise config.error("mlp_layer_types", f"must say dense or sparse for each of the {count} layers")
    return [name == "sparse" for name in types[:count]]


def warn_of_conflicts(model: Module, config: Config, **built_with: int) -> None:
    """Report each key whose value, or any in its list, is not the one that transformers derives from other keys."""
    for key, value in built_with.items():
        stated = config.get(key, value)
        if any(each != value for each in (stated if isinstance(stated, list) else [stated])):
            model.warn(
                f"{config.file}: {key} is not {int(value)}, the value that transformers builds and that is counted."
            )
