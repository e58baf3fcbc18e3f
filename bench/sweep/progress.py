"""What a sweep tells whoever is watching. This base class watches in silence."""

from bench.sweep.agenda import Standing, Verdict
from bench.sweep.planning import Design, PlannedRun
from bench.training.job import MachineFault


class Progress:
    def decoding(self, done: int, total: int) -> None:
        pass

    def comparing(self, done: int, total: int) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    def planned(self, design: Design, standing: Standing, will_train: bool) -> None:
        pass

    def started(self, run: PlannedRun) -> None:
        pass

    def advanced(self, run: PlannedRun, phase: str, fraction: float, standing: Standing) -> None:
        pass

    def handed_on(self, run: PlannedRun, fault: MachineFault) -> None:
        pass

    def ended(self, run: PlannedRun, verdict: Verdict, standing: Standing) -> None:
        pass
