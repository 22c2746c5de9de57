"""The file of `--html`."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

import modelsizer.report
from modelsizer.cli.output import print_message, printable
from modelsizer.errors import AccessError
from modelsizer.planning.planner import Planner
from modelsizer.planning.quants import Quants
from modelsizer.report.building import Report, build_report
from modelsizer.values.plan import Plan


def write_report(file: str, planner: Planner, answer: Plan | Quants) -> None:
    page = _render(build_report(planner, answer))
    try:
        Path(file).expanduser().write_text(page, encoding="utf-8")
    except (OSError, RuntimeError) as error:  # the second is for a `~name` that is no user
        cause = error.strerror if isinstance(error, OSError) else "no such home folder"
        raise AccessError(f"{file or repr(file)} cannot be written: {cause}. Give --html another file.") from error
    print_message(f"The report is in {file}.")


def _render(report: Report) -> str:
    environment = Environment(
        autoescape=True,
        finalize=_as_in_the_terminal,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # folding constants costs more than it saves in one rendering
    )
    template = environment.from_string(_asset("page.html"))
    return template.render(report=report, style=Markup(_asset("page.css")), script=Markup(_asset("page.js")))


def _as_in_the_terminal(value: object) -> object:
    """A launch line is pasted into one, so control characters are spelt out here too."""
    return printable(value) if type(value) is str else value


def _asset(name: str) -> str:
    return Path(modelsizer.report.__file__).with_name(name).read_text(encoding="utf-8")
