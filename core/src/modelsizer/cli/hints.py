"""What to say when the first word is no command."""

import difflib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from modelsizer.cli.output import Exit, print_message


def refuse_command(word: str, commands: Sequence[str]) -> NoReturn:
    if any(mark in word for mark in "/\\:.") or Path(word).exists():
        model = shlex.quote(word)
        print_message(f"A command comes before the model. For its size: modelsizer size {model}")
        print_message(f"To see whether it runs here: modelsizer fit {model}")
    else:
        nearest = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(word, commands, 1))
        print_message(f"There is no command {word!r}.{nearest} The commands are {', '.join(commands)}.")
    raise SystemExit(Exit.USAGE.value)
