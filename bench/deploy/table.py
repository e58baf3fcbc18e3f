"""The table of predictions, which a study and an exported model give alike."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bench.deploy.declining import UNFAMILIAR, is_declined
from bench.errors import Refused, listing
from bench.text import counted

UNREAD = "The file cannot be read as an image."


def require_free_columns(classes: Sequence[str]) -> None:
    for name in {"decision", "warning"}.intersection(classes):
        raise Refused(f'a class cannot be called "{name}", a column of the predictions; rename it in data.classes')


def report_unread(problems: Sequence[str], images: int, warn: Callable[[str], None]) -> None:
    """Refuses if none of the images could be read."""
    message = listing(f"{counted(len(problems), 'image')} cannot be read:", problems)
    if problems and len(problems) == images:
        raise Refused(message)
    if problems:
        warn(message)


def in_place(
    scored: np.ndarray, unfamiliarity: np.ndarray, read: list[int], images: int
) -> tuple[np.ndarray, list[str]]:
    """Probabilities and warnings for all the images, from the results for those that were `read`."""
    probabilities, warnings = np.full((images, scored.shape[1]), np.nan), [UNREAD] * images
    probabilities[read] = scored
    for index, declined in zip(read, is_declined(unfamiliarity), strict=True):
        warnings[index] = UNFAMILIAR if declined else ""
    return probabilities, warnings


def to_table(classes: Sequence[str], scored: np.ndarray, risks: np.ndarray, warnings: list[str]) -> pd.DataFrame:
    decisions = pd.DataFrame(scored, columns=list(classes)).dropna().idxmax(axis=1)
    return pd.DataFrame(risks, columns=list(classes)).assign(decision=decisions, warning=warnings)
