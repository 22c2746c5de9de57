"""A pytest plugin that keeps tests away from the user's caches, and makes property tests repeatable."""

import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_HOME = tempfile.TemporaryDirectory(prefix="modelsizer-tests-")
os.environ.update(HF_HOME=f"{_HOME.name}/hf", XDG_CACHE_HOME=f"{_HOME.name}/cache", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.pop("HF_TOKEN", None)
