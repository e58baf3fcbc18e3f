"""MLflow's experiments and runs as plain records, which can be had without importing MLflow."""

from dataclasses import dataclass

from bench.tracking import layout


@dataclass(frozen=True)
class ExperimentRecord:
    id: str
    name: str
    tags: dict[str, str]


@dataclass(frozen=True)
class RunRecord:
    id: str
    experiment_id: str
    name: str
    status: str
    started: int
    """In milliseconds since 1970, as `ended` is."""
    ended: int | None
    artifact_uri: str
    tags: dict[str, str]
    metrics: dict[str, float]

    @property
    def kind(self) -> str:
        """Empty for a run that another program logged."""
        return self.tags.get(layout.KIND, "")

    @property
    def key(self) -> str:
        return self.tags[layout.KEY]

    @property
    def parent_id(self) -> str:
        return self.tags.get(layout.PARENT, "")

    @property
    def is_finished(self) -> bool:
        return self.status == "FINISHED"

    @property
    def has_weights(self) -> bool:
        return self.is_finished and layout.CLEANED not in self.tags
