"""Read a study file, or refuse it with the line, the cause and the fix."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bench.errors import Refused, suggestion
from bench.study.cells import Cell, value_text
from bench.study.data import HOLD_OUT_HINT, SPLIT_NAMES, TaskSettings
from bench.study.document import Place, YamlFile
from bench.study.fields import as_list
from bench.study.methods import METHODS
from bench.study.recipe import Recipe
from bench.study.schema import BASELINE, FusionSettings, Study
from bench.text import plain

_SPELLINGS = {"optimizer": "optimiser", "color_constancy": "colour_constancy", "objectives": "objective"}
_SECTIONS = ("recipe", "sweep", "ablation", "report")


def load_study(given: str | Path | Mapping[str, Any]) -> Study:
    """A mapping is read as a study file in the working directory would be."""
    if isinstance(given, Mapping):
        document = YamlFile(Path("the study"), _spell_key, _as_text(given))
    elif (path := Path(given)).is_file():
        document = YamlFile(path, _spell_key)
    else:
        raise Refused(f"there is no study file {path}; `bench init` writes one")
    if document.content.get("search", {}) is None:
        raise document.refusal(("search",), "is empty; give it ranges and a budget, or remove it")
    content = {key: value for key, value in document.content.items() if value or key not in _SECTIONS}
    written = content.pop("ablation", {})
    study = document.validate(Study, content)
    for key in study.recipe.keys() & study.sweep.keys():
        raise document.refusal(("sweep", key), "is also set under recipe; keep one")
    _check_search(document, study)
    shared = _typed_recipe(document, study)
    study = study.model_copy(
        update={
            "recipe": {key: shared[key] for key in study.recipe},
            "sweep": {key: _typed_axis(document, study, key) for key in study.sweep},
        }
    )
    if written:
        study = _with_ablation(document, study, written)
    for name in study.values("method"):
        place = _place_of(study, "method", name)
        if study.search and (parent := METHODS[name].parent):
            raise document.refusal(place, f"has {name}; search {parent}, then run it on the best settings")
        if METHODS[name].calibrated_on == "validation" and not study.data.holds_out_validation:
            raise document.refusal(place, f"has {name}, which is calibrated on validation images; {HOLD_OUT_HINT}")
    fusions = tuple(_typed_fusion(document, study, index) for index in range(len(study.report.fusions)))
    headlines = [fusion.name for fusion in fusions if not (fusion.per or fusion.of)] + (
        [BASELINE, *study.ablation] if study.ablation else []
    )
    if study.report.headline not in (None, *headlines):
        raise document.refusal(
            ("report", "headline"),
            "must name a fusion under report.fusions that has no `per` or `of`, or a change of the ablation",
        )
    _check_pairs(document, study)
    study = study.model_copy(update={"report": study.report.model_copy(update={"fusions": fusions})})
    # A report needs no code, so a missing file is refused only when it would be run.
    study._sources = {code.file: Path(code.file).read_bytes() for code in study.code if Path(code.file).is_file()}
    for recipe in study.recipes if study.code else ():
        if "loss" in recipe.code and (recipe.balance == "weighted-loss" or recipe.label_smoothing):
            problem = (
                "is your own, so balance: weighted-loss and label_smoothing cannot act on it; do that in your code"
            )
            raise document.refusal(_place_of(study, "loss", recipe.loss), problem)
    return study


def load_source(given: str | Path | Mapping[str, Any]) -> TaskSettings | None:
    """A source's keys as a mapping, as YAML in braces or in a YAML file. None for anything else, such as a study."""
    text = _as_text(given) if isinstance(given, Mapping) else str(given)
    path = Path(text).expanduser() if text.endswith((".yaml", ".yml")) else None
    if not path and not (text.startswith("{") and ":" in text and text.endswith("}")):
        return None
    if path and not path.is_file():
        raise Refused(f"there is no file {path}")
    document = YamlFile(
        path or Path("the source"), lambda at, key: _spell_key(("data", *at), key), None if path else text
    )
    return None if path and "data" in document.content else document.validate(TaskSettings, document.content)


def _as_text(content: Mapping[str, Any]) -> str:
    """JSON is YAML too. A range or an array becomes a list, and a path or a NumPy number its text."""

    def simplified(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): simplified(each) for key, each in value.items()}
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        return [simplified(each) for each in value] if is_list else value

    return json.dumps(simplified(content), default=str, ensure_ascii=False)


def _check_search(document: YamlFile, study: Study) -> None:
    if not (search := study.search):
        return
    if not study.data.holds_out_validation:
        raise document.refusal(("search",), f"is steered by validation scores, and there are none; {HOLD_OUT_HINT}")
    if not search.ranges and not any(len(values) > 1 for values in study.sweep.values()):
        raise document.refusal(("search",), "has nothing to vary; add search.ranges, or lists under sweep")
    if not all(fusion.of for fusion in study.report.fusions):
        raise document.refusal(("report", "fusions"), "cannot name a search's runs in advance; use search.fuse")
    for key in search.ranges:
        place = ("search", "ranges", key)
        if key in study.recipe or key in study.sweep:
            raise document.refusal(place, "is also set under recipe or sweep; keep one")
        for end in study.grid[key]:
            _typed_recipe(document, study, (key, end, place))


def _with_ablation(document: YamlFile, study: Study, written: Any) -> Study:
    """An entry is a setting with the values to try, or a name with the settings that it changes together."""
    if not isinstance(written, dict):
        raise document.refusal(("ablation",), "must hold indented lines such as `loss: focal`")
    if study.sweep or study.search:
        problem = "changes one baseline, so it cannot go with sweep or search; put the baseline's settings under recipe"
        raise document.refusal(("ablation",), problem)
    changes: list[tuple[str | None, Place, dict[str, Any]]] = []
    for key, entry in written.items():
        place: Place = ("ablation", key)
        setting = _spell_key((), key)
        if isinstance(entry, dict):
            typed = _typed_recipe(document, study, *((name, value, (*place, name)) for name, value in entry.items()))
            changes.append((key.strip(), place, {name: typed[name] for name in entry}))
        elif setting in Recipe.model_fields:
            for value in as_list(entry) or [entry]:
                changes.append(
                    (None, place, {setting: _typed_recipe(document, study, (setting, value, place))[setting]})
                )
        else:
            hint = suggestion(setting, Recipe.model_fields)
            raise document.refusal(place, f"is no recipe setting, nor a name with its own `{{key: value}}`; {hint}")
    named, places, taken = {}, {}, {plain(BASELINE)}
    for name, place, change in changes:
        if name is None:
            [(key, value)] = change.items()
            among = [other[key] for _, _, other in changes if key in other]
            name = f"{key.replace('_', ' ').capitalize()} {value_text(key, value, among)}"
        if plain(name) in taken:
            raise document.refusal(place, f'makes a second "{name}"; the recipe itself is called "{BASELINE}"')
        taken.add(plain(name))
        named[name], places[name] = change, place
    study = document.validate(Study, {**dict(study), "ablation": named})
    first: dict[str, str] = {}
    for name, recipe in study.model_copy().arms.items():  # a copy, which must not cache recipes that lack their code
        if (other := first.setdefault(Cell(recipe).identity, name)) != name:
            problem = (
                f'gives the same runs as "{other}", which has that value already, or a method that does not read it'
            )
            raise document.refusal(places[name], problem)
    return study


def _place_of(study: Study, key: str, value: Any) -> Place:
    if key in study.sweep:
        return "sweep", key
    return ("recipe", key) if study.recipe.get(key) == value else ("ablation", key)


def _check_pairs(document: YamlFile, study: Study) -> None:
    """Which names there are is the analysis's to say."""
    seen: list[set[str]] = []
    for index, pair in enumerate(study.report.compare):
        if len(names := set(map(plain, pair))) == 1:
            raise document.refusal(("report", "compare", index), "compares a model with itself")
        if names in seen:
            raise document.refusal(("report", "compare", index), "repeats an earlier pair")
        seen.append(names)


def _spell_key(place: Place, key: str) -> str:
    """A key that the user chose keeps its spelling."""
    match place:
        case ("data", "external") | ("data", "classes" | "where") | ("data", "also", *_, "classes" | "where"):
            return key
        case ("data", "external", _, "classes" | "where") | ("ablation",) | ("report", "predictions"):
            return key
        case ("report", "predictions", _):
            return key.lower() if key.lower() in SPLIT_NAMES.values() else key
    key = re.sub(r"[\s-]+", "_", key.strip().lower())
    return _SPELLINGS.get(key, key)


def _typed_recipe(document: YamlFile, study: Study, *change: tuple[str, Any, Place]) -> dict[str, Any]:
    """The typed settings of the first cell, after a change of (key, value, where it is written)."""
    entries = [
        *((key, value, ("recipe", key)) for key, value in study.recipe.items()),
        *((key, values[0], ("sweep", key)) for key, values in study.sweep.items()),
        *change,
    ]
    places = {key: place for key, _, place in entries}
    recipe = document.validate(
        Recipe, {key: value for key, value, _ in entries}, lambda at: places.get(str(at[0]), ("recipe", *at))
    )
    return recipe.model_dump(mode="json")


def _typed_axis(document: YamlFile, study: Study, key: str) -> tuple[Any, ...]:
    values: list[Any] = []
    for index, written in enumerate(study.sweep[key]):
        value = _typed_recipe(document, study, (key, written, ("sweep", key, index)))[key]
        if value in values:
            raise document.refusal(("sweep", key, index), f"repeats {written}; `repeats` gives more seeds")
        values.append(value)
    return tuple(values)


def _typed_fusion(document: YamlFile, study: Study, index: int) -> FusionSettings:
    fusion = study.report.fusions[index]
    place = ("report", "fusions", index)
    if study.ablation and fusion.name in (BASELINE, *study.ablation):
        raise document.refusal((*place, "name"), "is taken by the ablation")
    if fusion.name in [earlier.name for earlier in study.report.fusions[:index]]:
        raise document.refusal((*place, "name"), "is taken by an earlier fusion")
    if fusion.of:
        if fusion.where or fusion.per:
            raise document.refusal((*place, "of"), "names whole models, so it cannot go with where or per")
        names = set(map(plain, fusion.of))
        if len(names) < max(2, len(fusion.of)) or names.isdisjoint(map(plain, study.report.predictions)):
            problem = "must name different models, one or more from report.predictions; choose runs with `where`"
            raise document.refusal((*place, "of"), problem)
    per = tuple(_spell_key((), key) for key in fusion.per)
    axes = {**study.sweep, "repeat": tuple(range(1, study.repeats + 1))}
    for key in (*fusion.where, *per):
        if key not in axes:
            raise document.refusal(place, f"uses {key}, which is not swept; {suggestion(key, axes)}")
    where = {}
    for key, written in fusion.where.items():
        at = (*place, "where", key)
        if key == "repeat":
            where[key] = tuple(int(value) if str(value).isdecimal() else value for value in written)
        else:
            where[key] = tuple(_typed_recipe(document, study, (key, value, at))[key] for value in written)
        for value in where[key]:
            if value not in axes[key]:
                raise document.refusal(at, f"has {value}, which is not swept; {suggestion('', map(str, axes[key]))}")
    return fusion.model_copy(update={"where": where, "per": per})
