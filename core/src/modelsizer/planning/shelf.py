"""The other quants and models that an engine asks for. Each is read or predicted once."""

from modelsizer.loading import Loader
from modelsizer.values.checkpoint import Checkpoint, Scheme
from modelsizer.values.model import Model


class Shelf:
    def __init__(self, loader: Loader, model: Model) -> None:
        self._loader = loader
        self._models = {model.origin.name: model}
        self._checkpoints: dict[tuple[Model, Scheme], Checkpoint] = {}

    def load(self, argument: str) -> Model:
        if argument not in self._models:
            self._models[argument] = self._loader.load(argument)
        return self._models[argument]

    def quantize(self, model: Model, scheme: Scheme) -> Checkpoint:
        """The real files of that quant if the model's source has them, else a prediction."""
        if (model, scheme) not in self._checkpoints:
            self._checkpoints[model, scheme] = self._stored(model, scheme) or self._loader.quantize(model, scheme)
        return self._checkpoints[model, scheme]

    def _stored(self, model: Model, scheme: Scheme) -> Checkpoint | None:
        own = model.checkpoint
        if own is None or scheme.name is None or scheme.format not in (None, own.format):
            return None
        if scheme.name.lower() == (own.variant or "").lower():
            return own
        variant = next((name for name in own.variants if name.lower() == scheme.name.lower()), None)
        if variant is None:
            return None
        return self.load(f"{model.origin.repo_id or model.origin.folder}:{variant}").checkpoint
