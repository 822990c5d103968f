"""Hugging Face Hub requests, with retries and with each kind of failure translated to its own message."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from promm_cli.utils.errors import PrommError

COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
MAX_ATTEMPTS = 5
MAX_RETRY_DELAY_SECONDS = 60


class HubUnreachableError(PrommError):
    """The Hub gave no usable response."""


class HubFileNotFoundError(PrommError):
    """The repo and revision exist, and the file does not."""


def download_hub_file(
    repo_id: str, name: str, revision: str | None, prefer_cached: bool = False, force: bool = False
) -> Path:
    """The file in the Hub's cache, in a directory that is named after its commit.

    A cached file is used without a request if `revision` is a commit or `prefer_cached` is set, unless `force` is.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with translate_hub_errors(repo_id):
        cached = try_to_load_from_cache(repo_id, name, revision=revision)
        if isinstance(cached, str) and (prefer_cached or COMMIT_PATTERN.fullmatch(revision or "")) and not force:
            return Path(cached)
        # Without a network this fails at once, where a download would first retry for half a minute.
        fetch_commit(repo_id, name, revision)
        return Path(hf_hub_download(repo_id, name, revision=revision, force_download=force))


def fetch_commit(repo_id: str, name: str, revision: str | None) -> str:
    """The commit that `revision` points to. Raises unless it has the file `name`."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with translate_hub_errors(repo_id):
        url = hf_hub_url(repo_id, name, revision=revision)
        commit = call_with_retries(lambda: get_hf_file_metadata(url)).commit_hash
        if not COMMIT_PATTERN.fullmatch(commit or ""):  # a captive portal, for example
            raise ConnectionError("the response names no commit")
        return str(commit)


def call_with_retries[T](request: Callable[[], T]) -> T:
    """Retry after a rate limit or a server error. A connection error is raised at once, for offline use."""
    from tenacity import Retrying, retry_if_exception, stop_after_attempt

    return Retrying(
        retry=retry_if_exception(lambda error: get_status_code(error) in TRANSIENT_STATUSES),
        wait=_compute_retry_delay,
        stop=stop_after_attempt(MAX_ATTEMPTS),
        reraise=True,
    )(request)


def get_status_code(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def translate_hub_errors(repo_id: str, is_write: bool = False) -> Iterator[None]:
    try:
        yield
    except PrommError:
        raise
    except Exception as error:  # the client's connection errors share no base class across its versions
        # The client wraps some HTTP errors in a ValueError or RuntimeError.
        http_error = next((e for e in (error, error.__cause__) if e and get_status_code(e)), None)
        raise _translate_error(http_error or error, repo_id, is_write) from error


def _compute_retry_delay(state: Any) -> float:
    retry_after = state.outcome.exception().response.headers.get("Retry-After", "")
    return min(
        int(retry_after) if retry_after.isdecimal() else 2 ** (state.attempt_number - 1), MAX_RETRY_DELAY_SECONDS
    )


def _translate_error(error: BaseException, repo_id: str, is_write: bool) -> PrommError:
    from huggingface_hub import errors

    status = get_status_code(error)
    detail = getattr(error, "server_message", None) or str(error)
    detail = detail.strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if isinstance(error, errors.HFValidationError):
        return PrommError(f"'{repo_id}' is not a Hub repo id of the form owner/name.")
    if isinstance(error, errors.GatedRepoError):
        return PrommError(f"The Hub repo {repo_id} is gated. Request access on its page, then run `hf auth login`.")
    if isinstance(error, errors.RevisionNotFoundError):
        return PrommError(f"The Hub repo {repo_id} has no such revision.")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return HubFileNotFoundError(f"The Hub repo {repo_id} lacks the files of a model that promm can load.")
    # The class of a storage error depends on the client's version, so its text is searched too.
    if status in (402, 413) or (status and re.search(r"(storage|egress) (limit|quota)", str(error), re.IGNORECASE)):
        return PrommError(f"A storage or plan limit on the Hub blocks {repo_id} ({detail}). Check the account's quota.")
    if is_write and status in (401, 403, 404):
        return PrommError(
            f"Your token cannot write to {repo_id} ({detail}). Check the owner's name, and that the token is valid "
            "and not read-only (`hf auth whoami`)."
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return PrommError(f"The Hub has no repo {repo_id}, or it is private. Check the name, or run `hf auth login`.")
    if status in (401, 403):
        return PrommError(f"The Hub refused access to {repo_id} ({detail}). Check your token with `hf auth whoami`.")
    if status in TRANSIENT_STATUSES:
        return HubUnreachableError(f"The Hub keeps answering HTTP {status} for {repo_id}. Try again later.")
    if status:
        return PrommError(f"The Hub rejected the request for {repo_id} with HTTP {status}: {detail}.")
    if isinstance(error, OSError) and error.filename:  # the local disk failed, not the network
        return PrommError(f"Cannot transfer {repo_id}: {error}.")
    return HubUnreachableError(
        f"The transfer of {repo_id} from or to the Hugging Face Hub failed ({detail}). Check the network and try again."
    )
