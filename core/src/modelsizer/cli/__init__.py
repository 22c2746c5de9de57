"""The command line. Each command parses its arguments, calls the library once and renders the answer."""

import atexit
import gc

__all__ = ["main"]

# A command mostly imports and builds values, which leaves next to no cycles. Searching for them at the usual pace,
# and once more at exit, took an eighth of its time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 500_000
atexit.register(gc.freeze)


def main() -> None:
    """The console script. It leaves by `SystemExit`, and can be called again in the same process."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        from modelsizer.cli.app import run

        run()
    except KeyboardInterrupt:  # typer handles it too, once it is imported
        raise SystemExit(130) from None
    finally:
        gc.set_threshold(*thresholds)
