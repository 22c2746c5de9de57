"""huggingface_hub's own cache: `models--org--name`, with `refs/BRANCH` and `snapshots/COMMIT`."""

from pathlib import Path

from modelsizer.errors import NotFoundError
from modelsizer.sources.argument import DEFAULT_BRANCH
from modelsizer.sources.settings import hf_hub_cache


def cached_repository(repo_id: str) -> Path:
    return hf_hub_cache() / "--".join(("models", *repo_id.split("/")))


def find_snapshot(repository: Path, revision: str | None) -> Path | None:
    """The folder with one revision's files; None if `repository` is no such cache folder."""
    if not (repository.resolve().name.startswith("models--") and (repository / "snapshots").is_dir()):
        return None
    snapshots = {path.name: path for path in (repository / "snapshots").iterdir() if path.is_dir()}
    ref = repository / "refs" / (revision or DEFAULT_BRANCH)
    commit = ref.read_text("ascii", "replace").strip() if ref.is_file() else revision
    matches = [path for name, path in snapshots.items() if name.startswith(commit or "")]
    if len(matches) != 1:
        advice = f"Name one with --revision: {', '.join(sorted(snapshots))}." if snapshots else "Download the model."
        raise NotFoundError(f"{repository}: the revision {revision or DEFAULT_BRANCH} is not downloaded. {advice}")
    return matches[0]
