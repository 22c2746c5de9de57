"""From a config to what transformers makes of it. Whatever goes wrong in there makes a figure unknown."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from modelsizer.plugin import Architecture, Config, Description, ModelSizerError, Origin, UnknownError
from modelsizer_transformers.building import build
from modelsizer_transformers.caches import read_caches
from modelsizer_transformers.geometry import read_geometry
from modelsizer_transformers.weights import read_weights

_MAX_CAUSE_CHARACTERS = 200


def describe(config: Config, trusted: Origin | None) -> Description | None:
    """None if neither transformers nor the model's own code knows the type."""
    architecture = None
    try:
        with _attempt(f"{config.file}: transformers cannot build this model"):
            model = build(config, trusted)
            if model is None:
                return None
            weights = read_weights(model)
            architecture = Architecture(weights=weights, geometry=read_geometry(model, weights))
        with _attempt(f"{config.file}: transformers cannot show this model's cache"):
            return Description(architecture=architecture, caches=read_caches(model))
    except UnknownError as error:
        return Description(architecture=architecture, unknown=(str(error),))


@contextmanager
def _attempt(failure: str) -> Iterator[None]:
    """Silence the libraries, and turn whatever they raise into a reason."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    except ModelSizerError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_CHARACTERS].rstrip(".")
        raise UnknownError(f"{failure} ({type(error).__name__}: {cause}).") from error
    finally:
        logging.disable(disabled)
