"""Every error the library raises. A message names the file, the cause and the next step."""


class ModelSizerError(Exception):
    """Base of all our errors. `kind` is the stable name that `--json` reports."""

    kind = "error"


class UsageError(ModelSizerError, ValueError):
    """An argument cannot be understood, or contradicts another."""

    kind = "usage"


class NotFoundError(ModelSizerError):
    """A path, repository, revision, file or variant does not exist."""

    kind = "not_found"


class AccessError(ModelSizerError):
    """A file or repository exists but may not be read or written."""

    kind = "access"


class NetworkError(ModelSizerError):
    """The Hub gave no usable answer, or is needed while offline."""

    kind = "network"


class DamagedFileError(ModelSizerError):
    """A weight file is cut off, malformed, or not what its name says."""

    kind = "damaged_file"


class ConfigError(ModelSizerError):
    """A JSON file cannot be parsed, or holds an impossible value."""

    kind = "config"


class SettingsError(ModelSizerError):
    """The model's processor or the engine would refuse the settings asked for."""

    kind = "settings"


class PluginError(ModelSizerError):
    """A plugin that the answer needs is broken, or conflicts with another."""

    kind = "plugin"


class UnknownError(ModelSizerError):
    """A figure cannot be established. Raised in a hook, it makes that figure unknown, with this as the reason."""

    kind = "unknown"
