"""From a MODEL argument to a `Model`: its files, its headers and what the plugins make of them."""

import os

from modelsizer.config import MAX_JSON_BYTES, Config
from modelsizer.describing import Describer
from modelsizer.errors import UsageError
from modelsizer.options import SourceOptions
from modelsizer.registry.claims import Group
from modelsizer.registry.manager import Registry
from modelsizer.sources import open_source
from modelsizer.storing import predict_checkpoint
from modelsizer.values.checkpoint import Checkpoint, Scheme
from modelsizer.values.files import Files
from modelsizer.values.media import Processor
from modelsizer.values.model import Description, Model


class Loader:
    """Serves one library call."""

    def __init__(self, options: SourceOptions) -> None:
        if strange := options.keys() - SourceOptions.__annotations__.keys():
            raise UsageError(f"There is no argument named {min(strange)!r}.")
        self.options = options
        self.registry = Registry(options.get("plugins"), options.get("plugin"))

    def load(self, model: str | os.PathLike[str]) -> Model:
        files = open_source(os.fspath(model), self.options)
        named = files.origin.file or ""
        is_config = named.endswith(".json") and not named.endswith(".index.json")
        checkpoint = None if is_config else self._read_checkpoint(files)
        config = (checkpoint and checkpoint.config) or _read_json(files, named if is_config else "config.json")
        description = Description(unknown=(f"{files.origin.name} has no config.json, which describes the layers.",))
        if config is not None:
            trusted = files.origin if self.options.get("trust_remote_code") else None
            description = Describer(self.registry, trusted)(config)
        return Model(
            origin=files.origin,
            config=config,
            side_configs={name: side for name in ["hf_quant_config.json"] if (side := _read_json(files, name))},
            processor=_read_processor(files),
            checkpoint=checkpoint,
            architecture=description.architecture,
            caches=description.caches,
            unknown=description.unknown,
            warnings=(
                *(checkpoint.warnings if checkpoint else ()),
                *(description.architecture.warnings if description.architecture else ()),
            ),
        )

    def quantize(self, model: Model, scheme: Scheme) -> Checkpoint:
        return predict_checkpoint(self.registry, model, scheme)

    def _read_checkpoint(self, files: Files) -> Checkpoint | None:
        formats = self.registry.names(Group.FORMATS)
        claims = [claim for name in reversed(formats) for claim in self.registry.claimants(Group.FORMATS, name)]
        checkpoint: Checkpoint | None = self.registry.first(claims, "read_checkpoint", files=files)
        return checkpoint


def _read_json(files: Files, name: str) -> Config | None:
    if name not in files.names:
        return None
    file = files.open(name)
    return Config.parse(file.read(0, min(file.size_bytes, MAX_JSON_BYTES)), file.label)


def _read_processor(files: Files) -> Processor:
    general = _read_json(files, "processor_config.json")

    def section(key: str, name: str) -> Config | None:
        return general.child(key) if general and key in general else _read_json(files, name)

    return Processor(
        general=general,
        image=section("image_processor", "preprocessor_config.json"),
        video=section("video_processor", "video_preprocessor_config.json"),
    )
