"""What a sweep tells whoever is watching. This base class watches in silence."""

from bench.sweep.planning import PlannedRun, StudyPlan
from bench.sweep.scheduler import RunEnd, SweepStatus
from bench.training.job import MachineFault


class Progress:
    def decoding(self, done: int, total: int) -> None:
        pass

    def comparing(self, done: int, total: int) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    def planned(self, study_plan: StudyPlan, status: SweepStatus, causes: list[str]) -> None:
        pass

    def started(self, run: PlannedRun) -> None:
        pass

    def advanced(self, run: PlannedRun, phase: str, fraction: float, status: SweepStatus) -> None:
        pass

    def handed_on(self, run: PlannedRun, fault: MachineFault) -> None:
        pass

    def ended(self, run: PlannedRun, run_end: RunEnd, status: SweepStatus) -> None:
        pass
