"""What the Hub's error statuses mean for the user."""

from modelsizer.errors import AccessError, ModelSizerError, NetworkError, NotFoundError

_SIGN_IN = "set HF_TOKEN or run `hf auth login`"


def refusal(label: str, status: int, error_code: str | None, *, has_token: bool, is_mirror: bool) -> ModelSizerError:
    """`error_code` is the X-Error-Code header, without which a missing and a gated repository look alike."""
    sign_in = "check that your token may read it" if has_token else _SIGN_IN
    if is_mirror:
        sign_in = "leave out --mirror, which gets no token"
    if error_code == "GatedRepo":
        return AccessError(f"{label}: the repository is gated. Accept its terms on its Hub page, and {sign_in}.")
    if error_code == "RevisionNotFound":
        return NotFoundError(f"{label}: the repository has no such revision. Check the branch, tag or commit.")
    if error_code == "EntryNotFound":
        return NotFoundError(f"{label}: the repository has no such file. Check the name and the revision.")
    # Without a token, the Hub answers 401 for a mistyped name, so as not to give away private ones.
    if error_code == "RepoNotFound" or status == 404 or (status == 401 and not has_token):
        return NotFoundError(f"{label}: no such path here or on the Hub. Check the name; if it is private, {sign_in}.")
    if status == 401:
        return AccessError(f"{label}: the Hub rejected your token. Make a new one, and {_SIGN_IN}.")
    if status == 403:
        return AccessError(f"{label}: access was refused (HTTP 403). Check the name; if it is gated, {sign_in}.")
    return NetworkError(f"{label}: the server answered HTTP {status}. Check the address, or try --mirror URL.")
