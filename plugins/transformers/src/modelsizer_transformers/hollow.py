"""Lets a model whose weights are on the meta device run on real inputs.

A pass wholly on that device stops at the first branch on a value, and routers, masks and indexers are full of
those. Here only the large weights stay hollow: what they produce has the right shape and is filled with ones.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_SMALL_WEIGHT_ELEMENTS = 1 << 16  # norms, biases and buffers, whose values a model may branch on
_LARGEST_ACTIVATION_ELEMENTS = 1 << 24
_DEVICE_OF_TENSOR = torch.Tensor.device.__get__  # type: ignore[attr-defined]


class HollowWeights(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function == _DEVICE_OF_TENSOR:
            return torch.device("cpu")
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        hollow = [tensor for tensor in tensors if tensor.is_meta]
        if not hollow:
            return function(*args, **kwargs)
        if all(tensor.numel() <= _SMALL_WEIGHT_ELEMENTS for tensor in hollow):
            args, kwargs = tree_map_only(torch.Tensor, _filled, (args, kwargs))
            return function(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, _hollowed, (args, kwargs))
        if function is torch.Tensor.to:
            args, kwargs = tree_map_only(torch.device, lambda _: torch.device("meta"), (args, kwargs))
        result = function(*args, **kwargs)
        is_activation = len(hollow) < len(tensors) and function is not torch.Tensor.__getitem__
        return tree_map_only(torch.Tensor, _filled, result) if is_activation else result


def _filled(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta and tensor.numel() <= _LARGEST_ACTIVATION_ELEMENTS:
        return torch.ones(tensor.shape, dtype=tensor.dtype)
    return tensor


def _hollowed(tensor: torch.Tensor) -> torch.Tensor:
    """A scalar stays real, since it may be the index of an expert."""
    return tensor.to("meta") if tensor.ndim else tensor
