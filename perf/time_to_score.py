"""Mean AUC on held-out ISIC 2017 training images against wall time from cold caches, for `bench run` and the peer.

    python -m perf.time_to_score FOLDER [--budget SECONDS] [--figure FILE]

A grouped quarter of the training and validation images is held out, and the official test set is never scored. Each
of our points is a whole `bench run` of its own, with its audit and report. The peer is `perf/peer_score.py`.
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd
import yaml
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from bench.data.preparation import prepare
from bench.study import DataSettings
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from perf.common import ROOT, run_peer, scratch, timed

QUICK = yaml.safe_load((ROOT / "studies" / "quick.yaml").read_text())["recipe"]
OURS = {
    "probe, 112 px, 9 blocks": {"resolution": 112, "probe_depths": [0.25, 0.5, 0.75]},
    "probe, 140 px, 9 blocks": {"resolution": 140, "probe_depths": [0.25, 0.5, 0.75]},
    "probe, 168 px, 9 blocks": {"probe_depths": [0.25, 0.5, 0.75]},
    "probe, 168 px (quick)": {},
}
SCORED = ("melanoma", "seborrheic_keratosis")
NEAR = 0.005


def write_images(rows: pd.DataFrame) -> None:
    for row in rows.itertuples():
        folder = Path("images", "test" if row.fold == 1 else "train", row.label)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(row.source.path, folder)


def ours(name: str, rows: pd.DataFrame) -> dict:
    with scratch():
        write_images(rows)
        data = {"format": "folders", "path": "images", "train_on": ["train", "validation"]}
        Path("study.yaml").write_text(yaml.safe_dump({"name": "curve", "data": data, "recipe": QUICK | OURS[name]}))
        seconds = timed("-m", "bench", "run", "study.yaml").seconds
        reader = Reader.open(Location.current(), "curve")
        (table,) = reader.stored_study(reader.snapshot()).probabilities.values()
    table = table[table["split"] == "test"]
    auc = sum(roc_auc_score(table["label"] == each, table[each]) for each in SCORED) / len(SCORED)
    return {"side": "lesionbench", "name": name, "seconds": seconds, "auc": auc}


def peer(rows: pd.DataFrame, budget: float) -> list[dict]:
    with scratch():
        write_images(rows)
        network = {key: QUICK[key] for key in ("architecture", "resolution")}
        return [{"side": "Lightning", **point} for point in run_peer("peer_score", budget=budget, **network)[1]]


def print_ratios(points: pd.DataFrame) -> None:
    best = points.loc[points["side"] == "Lightning", "auc"].max()
    print("| Mean AUC | Ours (s) | Peer (s) | Ratio |\n|---|--:|--:|--:|")
    for score in sorted({*points["auc"], best - NEAR}):
        first = points[points["auc"] >= score].groupby("side")["seconds"].min()
        own, other = (first.get(side, float("nan")) for side in ("lesionbench", "Lightning"))
        note = ", half a point under the peer's best" if score == best - NEAR else ""
        row = f"| {100 * score:.1f}{note} | {own:.0f} | {other:.0f} | {other / own:.1f}× |"
        print(row.replace("nan×", "").replace("nan", "not reached"))


def draw(points: pd.DataFrame, file: Path) -> None:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for side, own in points.sort_values("seconds").groupby("side"):
        minutes, scores = own["seconds"] / 60, 100 * own["auc"]
        (line,) = axes.step(minutes, scores.cummax(), where="post", label=side)
        axes.plot(minutes, scores, "o", color=line.get_color())
    axes.set(xlabel="Minutes from cold caches", ylabel="Mean AUC on held-out images", xlim=(0, None))
    axes.legend(title="Best score so far")
    figure.savefig(file, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="ISIC 2017, as bench fetch leaves it")
    parser.add_argument("--budget", type=float, default=3600, help="the peer's seconds, for both of its trials")
    parser.add_argument("--images", type=int, help="at most this many per split")
    parser.add_argument("--figure", type=Path, default=Path("time-to-score.png"))
    given = parser.parse_args()
    settings = DataSettings(format="isic2017", path=str(given.folder), folds=4, score_test=False, limit=given.images)
    rows = prepare(settings, 0).split("train")
    points = pd.DataFrame([*(ours(name, rows) for name in OURS), *peer(rows, given.budget)])
    print(f"{(rows['fold'] > 1).sum()} images trained on, {(rows['fold'] == 1).sum()} held out\n{points.to_string()}")
    print_ratios(points)
    draw(points, given.figure)


if __name__ == "__main__":
    main()
