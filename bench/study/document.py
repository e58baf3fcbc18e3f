"""A YAML file as plain text values that remember their lines.

Scalars stay text until a typed field reads them, so `1e-4` is a number and the class `no` is a name.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from bench.errors import Refused, listing, suggestion
from bench.text import read_text

MOST_BYTES = 2**20
MOST_VALUES = 50_000
MOST_DEPTH = 20

Place = tuple[str | int, ...]

_SYNTAX_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "escape": "write Windows paths without quotes, or with / for \\",
    "mapping values are not allowed": "check the indentation, and quote any value that holds a colon",
}


class YamlFile:
    def __init__(
        self, path: Path, spell_key: Callable[[Place, str], str] = lambda _, key: key, text: str | None = None
    ) -> None:
        """With `text`, `path` only names it in messages."""
        self.path, self._has_lines = path, text is None
        self._spell_key = spell_key
        self._lines: dict[Place, int] = {}
        self._size = 0
        # No-break spaces come with text that is pasted from a web page.
        text = (text or read_text(path, MOST_BYTES)).replace("\xa0", " ")
        try:
            root = yaml.compose(re.sub(r"[ \t]+(?=\r?$)", "", text, flags=re.MULTILINE), yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hints = [hint for sign, hint in _SYNTAX_HINTS.items() if sign in str(error.problem)]
            raise Refused("; ".join([f"{path}, line {line}: not valid YAML: {error.problem}", *hints])) from None
        except (yaml.YAMLError, RecursionError):
            raise Refused(f"{path} is not a YAML text file") from None
        if not isinstance(root, yaml.MappingNode):
            raise Refused(f"{path} holds no `key: value` settings; `bench init` writes an example")
        self.content: dict[str, Any] = self._plain(root, ())

    def _plain(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._size += len(node.value)
        if len(self._lines) > MOST_VALUES or len(place) > MOST_DEPTH or self._size > MOST_BYTES:
            raise Refused(f"{self.path} expands to over 1 MB, {MOST_VALUES:,} values or {MOST_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            if re.fullmatch(r"[“”‘’„].*[“”‘’]", node.value):
                raise self.refusal(place, "has curly quotes, which YAML takes as text; use straight ones")
            return None if node.style is None and node.value in ("", "~", "null") else node.value
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise Refused(f"{self.path}, line {line}: a key must be a plain word")
            self._size += len(key_node.value)
            key = self._spell_key(place, key_node.value)
            if first := self._lines.get((*place, key)):
                raise Refused(f"{self.path}, line {line}: {key} is already set on line {first}; keep one")
            self._lines[*place, key] = line
            mapping[key] = self._plain(value_node, (*place, key))
        return mapping

    def describe(self, place: Place, problem: str) -> str:
        known = next(place[:n] for n in range(len(place), -1, -1) if place[:n] in self._lines)
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        line = f", line {self._lines[known]}" if known and self._has_lines else ""
        return f"{self.path}{line}: {name or 'the file'} {problem}"

    def refusal(self, place: Place, problem: str) -> Refused:
        return Refused(self.describe(place, problem))

    def validate[Model: BaseModel](
        self, model: type[Model], values: Any, places: Callable[[Place], Place] = tuple
    ) -> Model:
        """Type `values`; `places` says where in the file each of the model's fields came from."""
        try:
            return model.model_validate(values, context={"folder": self.path.absolute().parent})
        except ValidationError as failure:
            errors = failure.errors()
            # A misspelt key is also a missing one: name the cause alone.
            errors = [error for error in errors if error["type"] == "extra_forbidden"] or errors
            problems = [self.describe(places(error["loc"]), _problem(model, error)) for error in errors]
            raise Refused(listing(problems[0], problems[1:10])) from None


def _problem(model: type[BaseModel], error: ErrorDetails) -> str:
    value = error["input"]
    match error["type"]:
        case "extra_forbidden":
            return f"is not a known key; {suggestion(str(error['loc'][-1]), _keys(model, error['loc'][:-1]))}"
        case "missing":
            return "is missing; add it"
        case "value_error":
            return str(error["ctx"]["error"])
        case _ if value is None:
            return "has no value; give one or remove the key"
        case "literal_error" if not isinstance(value, list):
            return f'is "{str(value)[:80]}"; choose from ' + error["ctx"]["expected"].replace("'", "")
        case "model_type" | "dict_type":
            return "must hold indented `key: value` lines, with a space after each colon"
        case _ if isinstance(value, list) and value and error["type"] != "too_short":
            return "is a list where one value belongs; lists of recipe settings go under sweep"
    return f'is "{str(value)[:80]}", but {error["msg"][0].lower()}{error["msg"][1:]}'.replace(
        "input should", "it should"
    )


def _keys(model: Any, place: Sequence[str | int]) -> list[str]:
    is_field = True
    for part in place:
        if isinstance(part, str) and is_field:
            annotation = model.model_fields[part].annotation
            model = next(t for t in (annotation, *get_args(annotation)) if hasattr(t, "model_fields"))
            is_field = get_origin(annotation) is not dict
        else:
            is_field = True
    return list(model.model_fields)
