"""Published results, and when they can be ranked against ours."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.analysis.predictions import Split
from bench.data.formats.isic import ISIC2018_CLASSES
from bench.data.labels import ISIC2017_CLASSES
from bench.errors import Refused
from bench.papers import PAPERS
from bench.papers.record import Publication, PublishedResult
from bench.study.document import YamlFile
from bench.study.fields import Metric
from bench.study.recipe import without_tag
from bench.text import digest


class Benchmark(NamedTuple):
    title: str
    classes: tuple[str, ...] = ()
    fingerprint: str = ""
    """A digest of the sorted (ISIC id, label) pairs that are scored; empty where the split is unpublished."""
    format: str = ""
    """In place of `classes`, where its results are shown only to the studies of one format."""


BENCHMARKS = {
    "isic2017-test": Benchmark("the official ISIC 2017 test set", ISIC2017_CLASSES, "989d813e7cbdf1c0dd4d9da5a89703a8"),
    "isic2018-validation": Benchmark(
        "the official ISIC 2018 validation set", ISIC2018_CLASSES, "2ccd4b99613cfeb37cd779397cf066cc"
    ),
    "isic2018-test": Benchmark("the official ISIC 2018 test set", ISIC2018_CLASSES, "fd2ef51bf120d86982838cf86920b1b7"),
    "emuoyibofarhe2020-test": Benchmark("an unpublished split of the ISIC Archive", ("benign", "melanoma")),
    "isic2019-test": Benchmark("the official ISIC 2019 test set, by the challenge's own scorer", format="isic2019"),
    "isic2020-test": Benchmark("the ISIC 2020 test set, whose labels are withheld", format="isic2020"),
    "isic2024-test": Benchmark("the ISIC 2024 test set, whose labels are withheld", format="isic2024"),
    "pad-ufes-20": Benchmark("its authors' own split of PAD-UFES-20", format="pad-ufes-20"),
}


class _File(Publication):
    metric: Metric
    results: list[dict[str, Any]]


class _Row(PublishedResult):
    metric: Metric


def load_baselines(path: Path) -> list[PublishedResult]:
    if not path.is_file():
        raise Refused(f"report.baselines: there is no file {path}")
    document = YamlFile(path)
    file = document.validate(_File, document.content)
    shared = file.model_dump(exclude={"results"})
    return [
        document.validate(_Row, {**shared, **row}, lambda at, index=index: ("results", index, *at))  # type: ignore[misc]
        for index, row in enumerate(file.results)
    ]


class Literature:
    def __init__(self, test: Split, formats: Collection[str], files: Sequence[str]) -> None:
        self._test, is_synthetic = test, "synthetic" in formats
        fingerprint = digest(sorted(test.identity))
        classes = {name.lower().replace("malignant", "melanoma") for name in test.truth.task.classes}
        self.official = next((key for key, known in BENCHMARKS.items() if known.fingerprint == fingerprint), None)
        related = [key for key, known in BENCHMARKS.items() if known.format in formats]
        related = related or [key for key, known in BENCHMARKS.items() if set(map(str.lower, known.classes)) == classes]
        own = [row for file in files for row in load_baselines(Path(file))]
        self.papers = {
            key: paper for key, paper in PAPERS.items() if paper.source.split in related and not is_synthetic
        }
        """Those about this task."""
        built_in = [row for paper in self.papers.values() for row in paper.rows]
        self.named = [] if is_synthetic else [row for row in (*built_in, *own) if row.name]
        self.ranked = [row for row in self.named if not self.why_not_ranked(row)]

    def cell(self, kind: str, settings: Mapping[str, Any]) -> PublishedResult | None:
        """The figure for these settings in their preset's paper, to print beside ours in a table of this kind."""
        ours = {key: str(value) for key, value in settings.items()}
        ours["architecture"] = without_tag(ours["architecture"])
        rows = self.papers[ours["preset"]].tables.get(kind, ()) if ours["preset"] in self.papers else ()
        return next((row for row in rows if row.where.items() <= ours.items()), None)

    def why_not_ranked(self, row: PublishedResult) -> str | None:
        """Why the row is only context; None when it can be ranked against ours."""
        if row.split != self.official:
            title = BENCHMARKS[row.split].title if row.split in BENCHMARKS else row.split
            return f"scored on {title}, not on this study's {len(self._test.rows):,} test images"
        if row.metric != self._test.truth.task.metric:
            return f"its metric is {row.metric}"
        return None if row.value else "it gives no overall figure"
