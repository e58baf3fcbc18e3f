"""What a sweep tells whoever is watching. This base class watches in silence."""

from collections.abc import Sequence

from bench.sweep.planning import Design, PlannedRun


class Progress:
    def decoding(self, done: int, total: int) -> None:
        pass

    def planned(self, design: Design, runs: Sequence[PlannedRun]) -> None:
        pass

    def started(self, run: PlannedRun) -> None:
        pass

    def advanced(self, phase: str, fraction: float, seconds_left: float | None) -> None:
        pass

    def ended(self, run: PlannedRun, metrics: dict[str, float], failure: str | None) -> None:
        pass
