"""Refusals that a line of the study file settles."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from bench.errors import Refused
from bench.study.data import Columns


def question(problem: str, answers: Mapping[str, Mapping[str, Any]]) -> Refused:
    """`answers` has, for each thing that may be true, the data settings that say so."""
    lines = [f"{problem}. Write one of these under data, in place of any line with the same key."]
    for condition, settings in answers.items():
        lines.append(f"  If {condition}:")
        lines += [f"    {key}: {_inline(value)}" for key, value in settings.items()]
    return Refused("\n".join(lines))


def with_columns(columns: Columns, **changes: str | Sequence[str]) -> dict[str, Any]:
    """The whole setting, since a study can have only one `columns` line."""
    return {"columns": {**columns.model_dump(mode="json", exclude_defaults=True), **changes}}


def ignoring(columns: Columns, *names: str) -> dict[str, Any]:
    return with_columns(columns, ignore=[*columns.ignore, *names])


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")


def _inline(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=sys.maxsize)
    return text.strip()[1:-1]
