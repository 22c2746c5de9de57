"""The forms of a MODEL argument."""

import os
import re
from pathlib import Path
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from modelsizer.errors import NotFoundError, UsageError
from modelsizer.sources.settings import Settings
from modelsizer.values.model import Origin

DEFAULT_BRANCH = "main"

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_OTHER_SECTIONS = ("datasets", "spaces", "collections", "papers", "docs", "blog")
_FILE_VIEWS = ("tree", "blob", "resolve", "raw", "commit")
_REPO_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_FILE_NAME = re.compile(r".*\.[a-z]{2,}")
_VARIANT = re.compile(r"(.+):([^:/\\]+)")
# A revision is one step of a link, except for the Hub's own refs/pr/N and refs/convert/NAME.
_REVISION_AND_PATH = re.compile(r"(refs/(?:pr|convert)/[^/]+|[^/]*)/?(.*)", re.DOTALL)


def find_path(model: str) -> tuple[Path | None, str | None]:
    """The path that the argument names, if there is one, and its variant."""
    for typed, variant in ((model, None), _split_variant(_unwrapped(model))):
        # Unlike pathlib's, these two never raise, whatever was typed.
        path = os.path.expanduser(typed)  # noqa: PTH111
        if os.path.lexists(path):
            return Path(path), variant
    return None, None


def hub_origin(model: str, settings: Settings) -> Origin:
    """What an id or a link names. Its `file` may yet turn out to be a folder."""
    typed, variant = _split_variant(_unwrapped(model))
    if not typed:
        raise UsageError("MODEL is empty. Name a Hub id such as Qwen/Qwen3-8B, a folder or a file.")
    is_link = typed.lower().startswith(("http://", "https://", *(f"{host}/" for host in _HUB_HOSTS)))
    repo_id, revision, path = _split_link(typed, settings) if is_link else _split_id(typed)
    if revision not in ("", DEFAULT_BRANCH) and settings.revision not in (None, revision):
        raise UsageError(f"{model} names the revision {revision}, but --revision is {settings.revision}. Drop one.")
    asked = settings.revision or revision or DEFAULT_BRANCH
    return Origin(
        name=model,
        repo_id=repo_id,
        asked_revision=None if asked == DEFAULT_BRANCH else asked,
        file=path.strip("/") or None,
        variant=variant,
    )


def missing_path_note(model: str) -> str | None:
    """For a Hub id that may as well be a mistyped path: it ends like a file, or starts in a folder that exists."""
    typed, _ = _split_variant(_unwrapped(model))
    first, slash, _ = typed.partition("/")
    is_in_folder = slash and os.path.isdir(first)  # noqa: PTH112
    if ":" in first or first.lower() in _HUB_HOSTS or not (is_in_folder or _FILE_NAME.fullmatch(typed)):
        return None
    return f"{typed}: no such file or folder. Check the path."


def _unwrapped(model: str) -> str:
    """Without the spaces and quotes that pasting brings along."""
    return model.strip().strip("\"'")


def _split_variant(typed: str) -> tuple[str, str | None]:
    match = _VARIANT.fullmatch(typed)
    return (match[1], match[2]) if match else (typed, None)


def _split_id(typed: str) -> tuple[str, str, str]:
    """`org/repo`, then `@revision` and `/path` if any; `hf://` may come first."""
    steps = typed.removeprefix("hf://").rstrip("/").split("/")
    repo_id, at, revision = "/".join(steps[:2]).partition("@")
    is_like_a_path = _FILE_NAME.fullmatch(typed) and (len(steps) == 1 or os.path.lexists(steps[0]))
    if is_like_a_path or not _REPO_ID.fullmatch(repo_id):
        raise NotFoundError(f"{typed}: no such file or folder. Check the path, or name a Hub model as org/name.")
    rest = steps[2:]
    return (repo_id, *_split_revision([revision, *rest])) if at else (repo_id, "", "/".join(rest))


def _split_link(typed: str, settings: Settings) -> tuple[str, str, str]:
    link = _hub_link(typed, settings)
    steps = link.path.removeprefix(urlsplit(settings.endpoint).path).strip("/").split("/")
    # The oldest repositories, such as gpt2, have no organisation.
    id_steps = 1 if len(steps) > 2 and steps[1] in _FILE_VIEWS and steps[2] not in _FILE_VIEWS else 2
    repo_id, rest = "/".join(steps[:id_steps]).removesuffix(".git"), steps[id_steps:]
    if steps[0] in _OTHER_SECTIONS or not _REPO_ID.fullmatch(repo_id):
        raise NotFoundError(f"{typed} is not a model's page. Paste a link like https://huggingface.co/org/name.")
    revision, path = _split_revision(rest[1:]) if rest and rest[0] in _FILE_VIEWS else ("", "")
    return repo_id, revision, parse_qs(link.query).get("show_file_info", [path])[0]


def _hub_link(typed: str, settings: Settings) -> SplitResult:
    try:
        link = urlsplit(typed if "://" in typed else f"https://{typed}")
    except ValueError as error:
        raise UsageError(f"{typed} is not a valid link. Paste it again.") from error
    if link.netloc.lower() not in (*_HUB_HOSTS, urlsplit(settings.endpoint).netloc.lower()):
        raise NotFoundError(f"{typed} is not a link to the Hugging Face Hub. If it is to a mirror, add --mirror URL.")
    return link


def _split_revision(steps: list[str]) -> tuple[str, str]:
    revision, path = _REVISION_AND_PATH.findall("/".join(steps))[0]
    return unquote(revision), unquote(path)
