"""Turns a MODEL argument into files. Only this package reads a model's files or the network."""

from modelsizer.options import SourceOptions
from modelsizer.sources.argument import find_path, hub_origin
from modelsizer.sources.local import open_path
from modelsizer.sources.settings import Settings
from modelsizer.sources.source import Source

OLLAMA_PREFIX = "ollama:"


def open_source(model: str, options: SourceOptions) -> Source:
    settings = Settings.of(options)
    if found := find_path(model):
        return open_path(model, *found, settings)
    if model.strip().lower().startswith(OLLAMA_PREFIX):
        from modelsizer.sources.ollama import open_ollama

        return open_ollama(model, model.strip()[len(OLLAMA_PREFIX) :], settings)
    origin = hub_origin(model, settings)
    from modelsizer.sources.hub import open_repository

    return open_repository(origin, settings)
