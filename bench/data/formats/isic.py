"""The rules of the ISIC challenges whose submissions can be scored and written."""

from collections.abc import Iterable

from bench.data.labels import ISIC2017_CLASSES
from bench.results import Task

ISIC2018_CLASSES = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
# A submission has one column for each scored class.
ISIC2017 = Task(classes=ISIC2017_CLASSES, scored=ISIC2017_CLASSES[:2])
ISIC2018 = Task(
    classes=ISIC2018_CLASSES, scored=ISIC2018_CLASSES, metric="balanced-accuracy", unscored_images=("ISIC_0035068",)
)


def challenge_task(classes: Iterable[str]) -> Task | None:
    """The rules of the challenge that has these classes, in any order or case."""
    names = set(map(str.lower, classes))
    return next((task for task in (ISIC2017, ISIC2018) if set(map(str.lower, task.classes)) == names), None)
