"""Kill one study again and again, then compare it with an undisturbed one: python -m perf.faults [KILLS]

A tenth of the kills fall anywhere in start-up, a tenth in the report, and the rest among the runs.
"""

import random
import sys
import time
from collections import Counter
from pathlib import Path

from bench.results import StoredStudy
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from perf.common import python, scratch, timed

STUDY = """name: %s
data: {format: synthetic, count: 36}
recipe: {preset: mahbod2020, architecture: test_resnet.r160_in1k, weights: random, epochs: 2}
sweep: {resolution: [24, 32], optimiser: [sgdm, adam]}
repeats: %d
"""


def kill_after(sign: str | None, seconds: float) -> None:
    """That long after the first line that holds `sign`, or after the start."""
    with python("-m", "bench", "run", "killed.yaml") as process:
        if sign:
            next((line for line in process.stdout if sign in line), None)
        time.sleep(seconds)
        if process.poll() is not None:
            raise SystemExit(f"The study ended by itself with status {process.returncode}, before it could be killed.")
        process.kill()


def stored(name: str) -> tuple[Reader, StoredStudy]:
    reader = Reader.open(Location.current(), name)
    return reader, reader.stored_study(reader.snapshot())


def main(kills: int) -> None:
    rng, cells = random.Random(0), 4 * (kills // 2 + 1)
    for name in ("killed", "calm"):
        Path(f"{name}.yaml").write_text(STUDY % (name, cells // 4))
    with python("-m", "bench", "run", "calm.yaml") as calm:
        began = time.perf_counter()
        marks = [time.perf_counter() - began for line in calm.stdout if "trained in" in line]
    reader, undisturbed = stored("calm")
    reader.client.delete_experiment(reader.experiment_id)  # or the killed study would take its runs
    start_up, per_run = marks[0], (marks[-1] - marks[0]) / (cells - 1)
    moments = ["start-up"] * (kills // 10) + ["runs"] * (kills - 2 * (kills // 10))
    rng.shuffle(moments)
    for moment in moments:
        if moment == "start-up":
            kill_after(None, rng.uniform(0, 0.9 * start_up))
        else:
            kill_after("trained in", rng.uniform(0, 1.5 * per_run))
    for number in range(kills // 10):
        kill_after("Images:" if number else f"[{cells}/{cells}]", rng.uniform(0, 1.5))
    timed("-m", "bench", "run", "killed.yaml")

    reader, killed = stored("killed")
    attempts = reader.attempts()
    finished = Counter(run.key for run in attempts if run.status == "FINISHED")
    once = sum(finished[run.key] == 1 for run in killed.snapshot.runs)
    same = sum(table.equals(killed.probabilities.get(key)) for key, table in undisturbed.probabilities.items())
    print(f"{kills} kills. Of {cells} cells, {once} finished exactly once and {same} have the same probabilities.")
    print(f"Attempts: {dict(Counter(run.status for run in attempts))}")
    sys.exit(not once == same == cells)


if __name__ == "__main__":
    with scratch():
        main(int((sys.argv[1:] or [50])[0]))
