"""Field types that read values the way people type them."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationInfo

from bench.metrics import METRICS


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def as_choice(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return re.sub(r"[\s_]+", "-", value.strip().lower()).replace("gray", "grey")


def one_of(names: Collection[str]) -> AfterValidator:
    """Like a `Literal`, for names that a table of records holds."""

    def check(name: str) -> str:
        if name not in names:
            *others, last = names
            raise ValueError(f'is "{name[:80]}"; choose from {", ".join(others)} or {last}')
        return name

    return AfterValidator(check)


def locate(text: str, info: ValidationInfo) -> str:
    """Expand `~` and variables, and anchor a relative path at the study file."""
    if not info.context:
        return text
    expanded = Path(os.path.expandvars(text).replace("\\", "/")).expanduser()
    return os.path.normpath(info.context["folder"] / expanded)


OneOrMore = BeforeValidator(as_list)
Choice = BeforeValidator(as_choice)
Metric = Annotated[str, Choice, one_of(METRICS)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
LongText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4096)]
Texts = Annotated[tuple[Text, ...], OneOrMore]
TextOrBlank = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]
FilePath = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(locate)]
