"""The user's Hub token."""

import os

from modelsizer.errors import AccessError
from modelsizer.sources.settings import hf_home, hf_path, hf_switch


def hub_token() -> str | None:
    """huggingface_hub refreshes a saved login, but takes long to import, so it is asked only if there is one."""
    if hf_switch("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    token = (os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN") or "").strip()
    if not token and os.access(hf_path("HF_TOKEN_PATH", hf_home() / "token"), os.R_OK):
        from huggingface_hub import get_token

        token = get_token() or ""
    if not (token.isascii() and token.isprintable()):
        raise AccessError(
            "The Hub token holds characters that no token has. Set HF_TOKEN or run `hf auth login` again."
        )
    return token or None
