"""The keys of a search, which samples settings where a grid lists them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bench.errors import suggestion
from bench.study.fields import Choice, Settings
from bench.study.recipe import Recipe

MOST_TRIALS = 2000

_WHOLE = ("freeze", *(name for name, field in Recipe.model_fields.items() if field.annotation is int))
_FRACTIONAL = tuple(name for name, field in Recipe.model_fields.items() if field.annotation in (float, float | None))
_SCALES = ("learning_rate", "head_learning_rate", "head_lr_factor", "weight_decay", "svm_c")
_RESOLUTION_STEP = 32


class Range(Settings):
    low: float
    high: float
    log: bool | None = None
    """Sample the logarithm evenly."""
    step: int | None = Field(default=None, ge=1)
    """The distance between values of a whole-number setting."""

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, value: Any) -> Any:
        if isinstance(value, dict | Range):
            return value
        if not isinstance(value, list | tuple) or len(value) != 2:
            raise ValueError("must be [low, high]; a list of choices goes under sweep")
        return {"low": value[0], "high": value[1]}

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"runs from {self.low:g} to {self.high:g}; the lower value comes first")
        if self.log and (self.low <= 0 or (self.step or 1) > 1):
            raise ValueError("is logarithmic, so it must start above 0 and have no step")
        return self

    def completed_for(self, setting: str) -> "Range":
        """With the scale and the step that suit the setting, where they are not given."""
        if setting in _FRACTIONAL:
            if self.step:
                raise ValueError(f"gives {setting} a step, which only whole numbers take; list values under sweep")
            log = setting in _SCALES and self.low > 0 if self.log is None else self.log
            return self.model_copy(update={"log": log})
        if setting not in _WHOLE:
            fix = "list its values under sweep" if setting in Recipe.model_fields else None
            raise ValueError(
                f"has {setting}, which is no numeric setting; {fix or suggestion(setting, _WHOLE + _FRACTIONAL)}"
            )
        # Each resolution has its own frozen layers to compute, so few of them are better.
        step = self.step or (_RESOLUTION_STEP if setting == "resolution" and not self.log else 1)
        if self.low % 1 or (self.high - self.low) % step:
            raise ValueError(f"has {setting} from {self.low:g} to {self.high:g}, which steps of {step} cannot reach")
        return self.model_copy(update={"log": bool(self.log), "step": step})

    def setting(self, sampled: float) -> float:
        """The sampled value with at most three digits, so that it can be typed into a recipe."""
        return round(sampled) if self.step else min(max(float(f"{sampled:.3g}"), self.low), self.high)


def _objectives(value: Any) -> Any:
    return "-and-".join(map(str, value)) if isinstance(value, list | tuple) else value


class SearchSettings(Settings):
    ranges: dict[str, Range] = Field(default_factory=dict)
    """Numeric settings to search, beside the choices under `sweep`."""
    trials: int | None = Field(default=None, ge=1, le=MOST_TRIALS)
    """The budget in trials, pruned and failed ones included."""
    minutes: float | None = Field(default=None, gt=0)
    """The budget in time: no trial starts after it."""
    sampler: Annotated[Literal["tpe", "random"], Choice] = "tpe"
    pruner: Annotated[Literal["median", "none"], Choice] | None = None
    """`median`, the default with one objective, stops a trial that is behind half of the finished ones."""
    objective: Annotated[Literal["score", "score-and-time"], Choice, BeforeValidator(_objectives)] = "score"
    """The validation score, alone or against training time."""
    fuse: int = Field(default=5, ge=1, le=100)
    """How many of the best trials make the report's headline."""

    @field_validator("ranges")
    @classmethod
    def _complete(cls, ranges: dict[str, Range]) -> dict[str, Range]:
        return {setting: span.completed_for(setting) for setting, span in ranges.items()}

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not self.trials and not self.minutes:
            raise ValueError("needs a budget; set trials or minutes")
        if self.pruner == "median" and self.weighs_time:
            raise ValueError("cannot prune with two objectives, since a poor but quick trial may be on the front")
        return self

    @property
    def weighs_time(self) -> bool:
        return self.objective == "score-and-time"

    @property
    def prunes(self) -> bool:
        return self.pruner != "none" and not self.weighs_time

    @property
    def method(self) -> dict[str, Any]:
        """What decides the trials. A budget does not, so raising it continues the search."""
        return {**self.model_dump(include={"ranges", "sampler", "objective"}), "prunes": self.prunes}
