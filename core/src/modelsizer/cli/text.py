"""Text for people: styled on a terminal, plain in a pipe, and never wider than it needs to be."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from modelsizer.cli.output import printable
from modelsizer.units import format_bytes

PIPED_COLUMNS, MOST_COLUMNS = 80, 120
Cell = str | Text
_COMMAND = re.compile(r"((?:pip install|modelsizer plugins new) .*?)(?=\. [A-Z]|$)")


class Page:
    """Prints to stdout. A `str` is always taken literally, never as markup."""

    def __init__(self) -> None:
        columns = min(shutil.get_terminal_size().columns, MOST_COLUMNS) if sys.stdout.isatty() else PIPED_COLUMNS
        self.console = Console(width=columns, highlight=False, markup=False, emoji=False)

    def line(self, content: Cell = "", style: str = "") -> None:
        """A paragraph, wrapped between words."""
        self._print(styled(content, style))

    def unbroken(self, content: str) -> None:
        """A line to be pasted, which must not be wrapped."""
        self._write(styled(content))

    def reason(self, content: str) -> None:
        """A paragraph in which an install command, if there is one, keeps a line to itself."""
        for piece in filter(None, map(str.strip, _COMMAND.split(content))):
            (self.unbroken if _COMMAND.fullmatch(piece) else self.line)(piece.removeprefix(". "))

    def table(self, rows: Iterable[Sequence[Cell]], align: str, header: Sequence[str] = ()) -> None:
        """`align` has an `l` or an `r` for each column. Only `l` columns wrap."""
        table = Table(box=None, pad_edge=False, show_header=bool(header), header_style="dim")
        for index, side in enumerate(align):
            title = styled(header[index] if header else "")
            table.add_column(title, justify="right" if side == "r" else "left", no_wrap=side == "r", overflow="fold")
        for row in rows:
            table.add_row(*map(styled, row))
        self._print(table)

    def _print(self, content: Table | Text) -> None:
        for segments in self.console.render_lines(content, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._write(line)

    def _write(self, line: Text) -> None:
        encoding = self.console.encoding
        line.plain = line.plain.encode(encoding, "replace").decode(encoding)
        self.console.print(line, soft_wrap=True)


def styled(content: Cell, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(content), style)


def bytes_text(size_bytes: int | None) -> str:
    return "unknown" if size_bytes is None else format_bytes(size_bytes)


def count_text(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
