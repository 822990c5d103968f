"""Errors that the user can act on. The CLI prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class PrommError(Exception):
    """A command failed. The message gives the cause and the remedy."""


class UsageError(PrommError):
    """The arguments are wrong, whatever the data."""


class ImageError(PrommError):
    """One image cannot be read."""


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    nearest = get_close_matches(name, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def format_name_list(names: Iterable[object], max_count: int = 8) -> str:
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix
