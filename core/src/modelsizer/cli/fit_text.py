"""The text of `modelsizer fit`: the verdict, the settings, the memory, and what to type."""

import math
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from modelsizer.cli.serving_text import print_serving
from modelsizer.cli.text import Cell, Page, bytes_text, styled
from modelsizer.units import GIB, format_speed
from modelsizer.values.basis import Basis
from modelsizer.values.plan import Plan, Pool, Speed, Status

Rows = Iterator[tuple[Cell, ...]]
BAR_CELLS = 24
POOLS_ACROSS = 5
VERDICTS = {
    Status.FITS: ("Fits", "bold green"),
    Status.DOES_NOT_FIT: ("Does not fit", "bold red"),
    Status.UNKNOWN: ("Unknown", "bold yellow"),
}
_POOL_PARTS = {
    "weights": "weight_bytes",
    "KV cache": "kv_bytes",
    "recurrent state": "state_bytes",
    "compute buffers": "compute_bytes",
    "output buffer": "output_bytes",
    "overhead": "overhead_bytes",
    "reserve": "reserve_bytes",
}


def print_fit(plan: Plan) -> None:
    page = Page()
    verdict, style = VERDICTS[plan.status]
    verdict += " (marginal)" if plan.marginal else ""
    page.line(Text.assemble((verdict, style), styled(f": {plan.source} with {plan.engine}", "bold")))
    page.reason(plan.reason)
    if settings := list(_settings(plan)):
        page.line()
        page.table([(styled(label, "bold"), text) for label, text in settings], "ll")
    if plan.budgets:
        print_serving(page, plan)
    elif plan.pools:
        _print_memory(page, sorted(plan.pools, key=lambda pool: pool.name == "host"))
    if plan.command:
        print_command(page, "Launch" if plan.status is Status.FITS else "The launch line that was sized", plan.command)
    if plan.alternatives:
        page.line()
        page.line("Other ways" if plan.status is Status.FITS else "Ways out", "bold")
        for way in plan.alternatives:
            page.table([("-", f"{way.change}: {way.cost}")], "ll")
            if way.arguments:
                page.unbroken(f"   add: {shlex.join(way.arguments)}")


def print_command(page: Page, title: str, command: Sequence[str]) -> None:
    page.line()
    page.line(title, "bold")
    page.unbroken(shlex.join(command))


def _settings(plan: Plan) -> Rows:
    if plan.quant:
        weight = f", {bytes_text(plan.weight_bytes)}" if plan.weight_bytes else ""
        yield "Quant", ". ".join(filter(None, (plan.quant + weight, plan.quant_reason)))
    if plan.context_tokens:
        yield "Context", f"{plan.context_tokens:,} tokens{_context_room(plan.context_tokens, plan.max_context_tokens)}"
    yield from plan.details
    if speed := _speed(plan.speed):
        yield "Speed", speed
    if plan.basis is Basis.ESTIMATED:
        yield "Basis", f"estimated: {plan.engine}'s rules for this model are not all confirmed"


def _context_room(context_tokens: int, most_tokens: int | None) -> str:
    if not most_tokens or most_tokens == context_tokens:
        return ""
    return f"; {'up to' if most_tokens > context_tokens else 'only'} {most_tokens:,} would fit"


def _speed(speed: Speed) -> str | None:
    if speed.decode_tps is None:
        return speed.note and f"unknown: {speed.note}"
    spread = f" ({format_speed(speed.low)} to {format_speed(speed.high)})" if speed.low and speed.high else ""
    return "; ".join(filter(None, (f"about {format_speed(speed.decode_tps)} tokens/s{spread}", speed.note)))


def _print_memory(page: Page, pools: Sequence[Pool]) -> None:
    page.line()
    page.table(
        [_bar_row(pool, page.console.is_terminal and not page.console.options.ascii_only) for pool in pools], "lllr"
    )
    # Equal cards, as under tensor parallelism, share a column.
    runs = [list(run) for _, run in groupby(pools, _parts)]
    columns = [(run[0].name + (f"..{run[-1].name}" if run[1:] else ""), *map(_size, _parts(run[0]))) for run in runs]
    for start in range(0, len(columns), POOLS_ACROSS):
        header, *rows = zip(("", *_POOL_PARTS), *columns[start : start + POOLS_ACROSS], strict=True)
        page.line()
        page.table([row for row in rows if set(row[1:]) != {"-"}], "l" + "r" * len(header[1:]), header)


def _size(size_bytes: int) -> str:
    return bytes_text(size_bytes) if size_bytes else "-"


def _parts(pool: Pool) -> tuple[int, ...]:
    return tuple(getattr(pool, field) for field in _POOL_PARTS.values())


def _bar_row(pool: Pool, is_fancy: bool) -> tuple[Cell, ...]:
    name, device, needed_bytes = styled(pool.name, "bold"), pool.device or "", pool.used_bytes + pool.reserve_bytes
    if pool.capacity_bytes is None:
        return name, device, "", f"{needed_bytes / GIB:,.1f} GiB of unknown"
    figures = f"{needed_bytes / GIB:,.1f} of {pool.capacity_bytes / GIB:,.1f} GiB"
    share = needed_bytes / max(1, pool.capacity_bytes)
    full, empty = "█░" if is_fancy else "#."
    filled = min(BAR_CELLS, math.ceil(share * BAR_CELLS))
    bar = Text.assemble((full * filled, "red" if share > 1 else "green"), (empty * (BAR_CELLS - filled), "dim"))
    return name, device, bar + styled(" over" if share > 1 else "", "bold red"), figures
