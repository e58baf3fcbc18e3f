"""Published results, and when they can be ranked against ours."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from bench.analysis.predictions import Split
from bench.data.formats.isic import ISIC2018_CLASSES
from bench.data.labels import ISIC2017_CLASSES
from bench.errors import Refused
from bench.study.document import YamlFile
from bench.study.fields import Metric, Settings
from bench.text import digest

Percent = Annotated[float, Field(gt=1, le=100)]


class Benchmark(NamedTuple):
    title: str
    classes: tuple[str, ...]
    fingerprint: str = ""
    """A digest of the sorted (ISIC id, label) pairs that are scored; empty where the split is unpublished."""


BENCHMARKS = {
    "isic2017-test": Benchmark("the official ISIC 2017 test set", ISIC2017_CLASSES, "989d813e7cbdf1c0dd4d9da5a89703a8"),
    "isic2018-validation": Benchmark(
        "the official ISIC 2018 validation set", ISIC2018_CLASSES, "2ccd4b99613cfeb37cd779397cf066cc"
    ),
    "isic2018-test": Benchmark("the official ISIC 2018 test set", ISIC2018_CLASSES, "fd2ef51bf120d86982838cf86920b1b7"),
    "emuoyibofarhe2020-test": Benchmark("an unpublished split of the ISIC Archive", ("benign", "melanoma")),
}


class Publication(Settings):
    """What a file says of all its rows. A row can say otherwise."""

    citation: str
    split: str
    metric: Metric
    authors: str = ""
    """The citation in short, for notes under tables."""
    extra_data: str = "not stated"
    hardware: str = "not stated"


class PublishedResult(Publication):
    name: str = ""
    """Rows with a name are listed against our headline."""
    table: str = ""
    where: dict[str, str] = Field(default_factory=dict)
    """The settings of the cell of `table` that this row is."""
    value: Percent | None = None
    classes: dict[str, Percent] = Field(default_factory=dict)
    others: dict[str, float] = Field(default_factory=dict)
    note: str = ""


class _File(Publication):
    results: list[dict[str, Any]]


def load_baselines(path: Path) -> list[PublishedResult]:
    if not path.is_file():
        raise Refused(f"report.baselines: there is no file {path}")
    document = YamlFile(path)
    file = document.validate(_File, document.content)
    shared = file.model_dump(exclude={"results"})
    return [
        document.validate(PublishedResult, {**shared, **row}, lambda at, index=index: ("results", index, *at))  # type: ignore[misc]
        for index, row in enumerate(file.results)
    ]


@cache
def paper(name: str) -> list[PublishedResult]:
    return load_baselines(Path(__file__).with_name("published") / f"{name}.yaml")


def built_in() -> list[PublishedResult]:
    return [row for path in sorted(Path(__file__).with_name("published").glob("*.yaml")) for row in paper(path.stem)]


class Literature:
    def __init__(self, test: Split, is_synthetic: bool, files: Sequence[str]) -> None:
        self._test = test
        fingerprint = digest(sorted(test.identity))
        classes = {name.lower().replace("malignant", "melanoma") for name in test.truth.task.classes}
        self.official = next((key for key, known in BENCHMARKS.items() if known.fingerprint == fingerprint), None)
        related = [key for key, known in BENCHMARKS.items() if {name.lower() for name in known.classes} == classes]
        own = [row for file in files for row in load_baselines(Path(file))]
        self.rows = [] if is_synthetic else [*(row for row in built_in() if row.split in related), *own]

    def covers(self, source: str) -> bool:
        """Whether that paper is about this task."""
        return paper(source)[-1] in self.rows

    def cell(self, source: str, table: str, settings: Mapping[str, Any]) -> PublishedResult | None:
        """The paper's entry for these settings, if the paper is about this task."""
        ours = {key: str(value).partition(".")[0] for key, value in settings.items()}
        if source == "mahbod2020" and ours.get("method", "finetune") != "finetune":
            return None
        rows = paper(source) if self.covers(source) else []
        return next((row for row in rows if row.table == table and row.where.items() <= ours.items()), None)

    def level1(self, settings: Mapping[str, Any]) -> PublishedResult | None:
        return self.cell("mahbod2020", "II", settings) or self.cell("pan2018", "1", settings)

    def objection(self, row: PublishedResult) -> str | None:
        """Why the row is only context; None when it can be ranked against ours."""
        if row.split != self.official:
            title = BENCHMARKS[row.split].title if row.split in BENCHMARKS else row.split
            return f"scored on {title}, not on this study's {len(self._test.rows):,} test images"
        if row.metric != self._test.truth.task.metric:
            return f"its metric is {row.metric}"
        return None if row.value else "it gives no overall figure"
