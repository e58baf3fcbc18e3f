"""The one error that users are meant to read, and helpers to word it."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches

# Where a driver's package is not named as its module is.
_PACKAGES = {
    "azure": "azure-storage-blob azure-identity",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "MySQLdb": "mysqlclient",
    "psycopg": '"psycopg[binary]"',
    "psycopg2": "psycopg2-binary",
}


class Refused(Exception):
    """The study or its data cannot be used. The message gives the cause and the fix."""


def suggestion(word: str, known: Iterable[str], most_listed: int | None = None) -> str:
    """The nearest known word, or else all the choices. Only a list that can run to thousands needs `most_listed`."""
    choices = list(known)
    if close := get_close_matches(word, choices, n=1, cutoff=0.7):
        return f'did you mean "{close[0]}"?'
    shown = choices[:most_listed]
    more = f" and {len(choices) - len(shown):,} more" if len(shown) < len(choices) else ""
    return f"choose from {('; ' if any(',' in each for each in shown) else ', ').join(shown)}{more}"


def missing_extra(name: str) -> Refused:
    steps = f'pip install ".[{name}]"'
    if name == "litert":  # pyproject.toml says why it takes two steps
        steps = f'pip install litert-torch "transformers>=5" && {steps}'
    if sys.version_info >= (3, 15):
        return Refused(
            f"this needs the {name} extra, whose libraries have no build for Python 3.15 yet; "
            f"use Python 3.14, and in the lesionbench checkout, {steps}"
        )
    return Refused(f"this needs the {name} extra; in the lesionbench checkout, {steps}")


def missing_library(needer: str, error: ImportError) -> Refused:
    """For the drivers that MLflow leaves to its users."""
    module = error.name or ""
    package = _PACKAGES.get(module.partition(".")[0], module)
    return Refused(
        f"{needer} cannot be used without a library: " + (f"pip install {package}" if package else str(error))
    )


def listing(headline: str, items: Iterable[str]) -> str:
    return "\n  ".join([headline, *items])


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
