"""The typer application."""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from modelsizer import __version__

# Each is the module `modelsizer.cli.NAME`, with a function `register(app)`.
COMMANDS = ("size", "fit", "quants", "inspect", "scan", "devices", "plugins")


def run() -> None:
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a tensor's name may not fit the terminal's encoding
    first = arguments[0] if arguments else "--help"
    if first not in COMMANDS and not first.startswith("-"):
        from modelsizer.cli.hints import refuse_command

        refuse_command(first, COMMANDS)
    # Only the command that was typed is imported; help and completion need them all.
    _application([first] if first in COMMANDS else COMMANDS)(args=arguments, prog_name="modelsizer")


def _application(commands: list[str] | tuple[str, ...]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=commands is COMMANDS,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_modelsizer)
    for name in commands:
        import_module(f"modelsizer.cli.{name}").register(app)
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"modelsizer {__version__}")
        raise typer.Exit


def _modelsizer(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """How big a model is, whether it runs on your hardware and with which settings, before you download it.

    \b
    Example:
      modelsizer fit Qwen/Qwen3-8B --gpu "RTX 3060 12GB"
    """
