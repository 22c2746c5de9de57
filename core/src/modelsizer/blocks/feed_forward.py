"""Feed-forward blocks: one MLP, or a router and its experts."""

from modelsizer.blocks.module import Module
from modelsizer.values.weights import Role

GATED = ("gate_proj", "up_proj", "down_proj")


def mlp(at: Module, width: int, *, names: tuple[str, ...] = GATED, bias: bool = False, fused: bool = False) -> None:
    """Three `names` are gate, up and down. Two are up and down, or with `fused` gate-and-up and down."""
    _projections(at, width, names, bias, fused, "")


def shared_expert(
    at: Module, width: int, *, names: tuple[str, ...] = GATED, bias: bool = False, fused: bool = False
) -> None:
    """An `mlp` that every token passes beside its routed experts. A width of 0 adds nothing."""
    if width:
        _projections(at, width, names, bias, fused, "shared_")


def experts(
    at: Module,
    width: int,
    *,
    count: int,
    per_token: int,
    name: str = "experts.*",
    names: tuple[str, ...] = GATED,
    bias: bool = False,
    fused: bool = False,
    router: str | None = "gate",
    router_bias: bool = False,
) -> None:
    """A router and `count` MLPs. A `name` without `*` means that the checkpoint stacks them in one tensor each."""
    if router is not None:
        at.linear(router, count, at.width, Role.ROUTER, bias=router_bias)
    _projections((at / name).repeated(count, min(per_token, count)), width, names, bias, fused, "expert_")
    at.geometry(experts=count, experts_per_token=per_token)


def _projections(at: Module, width: int, names: tuple[str, ...], bias: bool, fused: bool, role_prefix: str) -> None:
    *inputs, down = names
    roles = ["gate", "up"] if len(inputs) == 2 else ["gate_up" if fused else "up"]
    for name, role in zip(inputs, roles, strict=True):
        at.linear(name, 2 * width if fused else width, at.width, Role(role_prefix + role), bias=bias)
    at.linear(down, at.width, width, Role(f"{role_prefix}down"), bias=bias)
