"""A named set of images. Any name but `train` and `validation` is a test set, so adding one takes no code."""

from collections.abc import Iterable
from typing import NamedTuple

from bench.text import slug

# `train_` alone would mix the training images' scores with `train_seconds`.
SCORE_PREFIXES = {"train": "train_set", "validation": "validation", "test": "test"}
EVALUATED = "evaluated."


class ImageSet(NamedTuple):
    name: str

    @property
    def role(self) -> str:
        """Whether it is trained on, chosen on or only scored: train, validation or test."""
        return self.name if self.name in SCORE_PREFIXES else "test"

    @property
    def is_external(self) -> bool:
        return self.name != self.role

    @property
    def rank(self) -> int:
        """Of two related images, the one in the set of lower rank is left out."""
        return list(SCORE_PREFIXES).index(self.role)

    @property
    def score_prefix(self) -> str:
        """What its metrics' names in MLflow begin with."""
        # With an underscore, the accuracy of a set called "balanced" would replace `test_balanced_accuracy`.
        return f"test_{slug(self.name)}/" if self.is_external else f"{SCORE_PREFIXES[self.name]}_"

    def score_name(self, metric: str) -> str:
        return self.score_prefix + metric.replace("-", "_")

    @property
    def digest_tag(self) -> str:
        """The tag in which a run keeps a digest of the images and labels that it scored."""
        return EVALUATED + slug(self.name)


class Input(NamedTuple):
    """A set of images, as MLflow lists it among a run's inputs."""

    name: str
    path: str | None
    role: str
    digest: str
    counts: dict[str, int]
    """By class."""


def is_score(metric: str) -> bool:
    """Whether a run's metric is a score of some set, and not a cost or a curve."""
    return metric.startswith(tuple(f"{prefix}_" for prefix in SCORE_PREFIXES.values()))


def image_sets(names: Iterable[str]) -> list[ImageSet]:
    """Each once, in the order in which they are listed."""
    return sorted(map(ImageSet, set(names)), key=lambda each: (each.rank, each.is_external, each.name))
