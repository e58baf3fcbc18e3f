"""What a study's history allows its report to claim."""

from bench.analysis.predictions import Predictions


class History:
    def __init__(self, predictions: Predictions) -> None:
        looks = [look for stored in predictions.stored for look in stored.looks]
        # Choices made on validation scores do not touch the test set.
        seen = [look for look in predictions.stored[0].looks if predictions.is_sealed or not look.is_sealed]
        self.first_scored = seen[0].date if seen else None
        """The day on which the scores that are reported could first be seen."""
        self.design_changed = len({look.design for look in seen}) > 1
        is_same_model = not self.design_changed and all(look.is_one_recipe for look in seen)
        self.headline_changed = not is_same_model and len({look.headline for look in seen}) > 1
        shown = {each for look in seen if not look.is_sealed for each in look.external}
        self.external_changed = bool(seen and shown - set(seen[-1].external))
        """Whether an external set was removed or changed after its score could be seen."""
        self.unsealed = min((look.date for look in looks if not look.is_sealed), default=None)
        """The day on which the test set was first scored."""
        self.was_sealed = bool(looks) and looks[0].is_sealed
        """Whether the study began with its test set sealed."""
