"""What a study's history allows its report to claim."""

from dataclasses import dataclass

from bench.analysis.predictions import Predictions


@dataclass(frozen=True)
class History:
    first_scored: str | None
    """The day on which the scores that are reported could first be seen."""
    headline_changed: bool
    design_changed: bool
    unsealed: str | None
    """The day on which the test set was first scored."""
    was_sealed: bool
    """Whether the study began with its test set sealed."""

    @classmethod
    def of(cls, predictions: Predictions) -> "History":
        looks = [look for stored in predictions.stored for look in stored.looks]
        # Choices made on validation scores do not touch the test set.
        seen = [look for look in predictions.stored[0].looks if predictions.is_sealed or not look.is_sealed]
        return cls(
            first_scored=seen[0].date if seen else None,
            headline_changed=len({look.headline for look in seen}) > 1,
            design_changed=len({look.design for look in seen}) > 1,
            unsealed=min((look.date for look in looks if not look.is_sealed), default=None),
            was_sealed=bool(looks) and looks[0].is_sealed,
        )
