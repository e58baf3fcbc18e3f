import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

from bench import Refused
from bench.data.audit import describe_audit, find_conflicts, find_repeats
from bench.data.decoding import Resize
from bench.data.labels import read_labels
from bench.data.manifest import components, ranks
from bench.data.splits import assign_folds, complete_splits, limit_splits
from bench.data.tables import read_table
from tests.helpers import dataset, picture, save, write_table


def rows_of(pairs):
    rows = pd.DataFrame([(f"{n}.png", label, f"g{group}" * bool(group), "") for n, (label, group) in enumerate(pairs)])
    return rows.set_axis(["image", "label", "group", "split"], axis=1).assign(recorded="")


def split(rows, seed=0):
    return complete_splits(rows, {"test": 0.2, "validation": 0.15}, seed)


manifests = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 25)), min_size=6, max_size=120).map(rows_of)


@given(manifests, st.integers(0, 99))
def test_no_group_crosses_a_split_or_fold_whatever_the_order_of_rows(rows, seed):
    def sides(rows):
        return split(rows, seed).assign(fold=assign_folds(rows, 3, seed)).sort_values("image", ignore_index=True)

    result = sides(rows)
    assert (result[result["group"] != ""].groupby("group")[["split", "fold"]].nunique() == 1).all(axis=None)
    assert result.equals(sides(rows[::-1]))


def test_splits_and_folds_are_stratified_and_seeded():
    rows = rows_of([("a", 0)] * 400 + [("b", 0)] * 100 + [("c", 0)] * 3)
    table = pd.crosstab(rows["label"], split(rows)["split"])
    assert table.to_dict("list") == {"test": [80, 20, 1], "train": [272, 68, 1], "validation": [48, 12, 1]}
    assert not split(rows).equals(split(rows, seed=1))
    assert pd.crosstab(rows["label"], assign_folds(rows, 5, 0)).iloc[:2].to_numpy().tolist() == [[80] * 5, [20] * 5]


@given(manifests, st.integers(1, 119), st.integers(0, 99))
def test_added_images_move_none_that_was_placed(rows, count, seed):
    first = split(rows[:count], seed)["split"]
    assert split(rows[:count].assign(recorded=first), seed)["split"].equals(first)
    later = split(rows.assign(recorded=first.reindex(rows.index, fill_value="")), seed)
    assert (later["split"][:count] == first).all() or first.nunique() < 3
    assert (later[later["group"] != ""].groupby("group")["split"].nunique() == 1).all()


@given(manifests, st.integers(3, 40))
def test_a_limit_keeps_every_class_in_proportion(rows, limit):
    kept = limit_splits(rows, limit, 0)
    assert len(kept) == min(limit, len(rows))
    shares = rows["label"].value_counts(normalize=True) * len(kept)
    assert ((kept["label"].value_counts() - shares).abs() < 2).all()


@pytest.fixture
def leaky(tmp_path):
    """Training images 0, 1, 2 and 8 repeat test images by pixels, id, lesion and a chain; 3 is a flipped copy."""
    table = write_table(tmp_path)
    rows = pd.read_csv(table).assign(group="")
    rows.loc[2, "split"] = rows.loc[3, "split"] = "train"
    save(picture(6), tmp_path / "img/000.png", compress_level=0)
    for row, name in ((1, "ISIC_0000042_downsampled.png"), (7, "ISIC_0000042.png")):
        shutil.move(tmp_path / rows.loc[row, "image"], tmp_path / name)
        rows.loc[row, "image"] = name
    rows.loc[[2, 14], "group"], rows.loc[[0, 8], "group"] = "lesion 1", "lesion 2"
    copy = picture(15).resize((90, 90)).transpose(Image.Transpose.TRANSVERSE)
    save(copy, tmp_path / "img/003.png", format="JPEG", quality=70)
    rows.to_csv(table, index=False)
    return table


def test_certain_repeats_leave_training_and_likely_ones_can_be_kept(leaky):
    data = dataset("table", leaky, on_near_duplicate="keep")
    assert {(f.kind, f.image, f.other, f.dropped) for f in data.audit.findings} == {
        ("pixels", "img/000.png", "img/006.png", True),
        ("id", "ISIC_0000042_downsampled.png", "ISIC_0000042.png", True),
        ("group", "img/002.png", "img/014.png", True),
        ("linked", "img/008.png", "img/006.png", True),
        ("near", "img/003.png", "img/015.png", False),
    }
    assert (len(data.split("train")), len(data.split("test"))) == (8, 6)


def test_leaks_can_be_refused_or_kept(leaky):
    with pytest.raises(Refused, match="4 leaks"):
        dataset("table", leaky, on_leak="refuse")
    assert len(dataset("table", leaky, on_leak="keep").split("train")) == 11


def test_near_duplicates_leave_training_and_the_test_set_stays(leaky):
    data = dataset("table", leaky)
    assert (len(data.split("train")), len(data.split("test"))) == (7, 6) and "img/003.png" not in set(
        data.rows["image"]
    )
    assert "Left out: 1 image with the lesion of a held-out one" in " ".join(describe_audit(data.audit))


def test_validation_gives_way_to_test_and_conflicts_are_named(tmp_path):
    table = write_table(tmp_path)
    shutil.copy(tmp_path / "img/007.png", tmp_path / "img/004.png")
    audit = dataset("table", table, resizes=[Resize(64)]).audit
    assert [(f.kind, f.split, f.dropped) for f in audit.findings] == [
        ("pixels", "validation", True),
        ("conflict", "test", False),
    ]
    text = " ".join(describe_audit(audit))
    assert "not checkable" in text and "At 64 px, 23 of 23 images are upsampled" in text


def test_copies_share_a_fold(tmp_path):
    table = write_table(tmp_path)
    for copy in ("002", "008", "010"):
        shutil.copy(tmp_path / "img/000.png", tmp_path / f"img/{copy}.png")
    data = dataset("table", table, folds=3)
    assert data.split("train").groupby("pixels")["fold"].nunique().max() == 1
    held_out = [set(data.evaluated_rows(fold).query("split == 'validation'").index) for fold in (1, 2, 3)]
    assert sum(map(len, held_out)) == len(set.union(*held_out)) == 18
    assert not held_out[0] & set(data.training_rows(1).index)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_components_are_numbered_as_scipy_numbers_them(edges):
    starts, ends = np.array(edges, int).reshape(-1, 2).T
    graph = np.zeros((30, 30))
    graph[starts, ends] = 1
    assert components(starts, ends, 30).tolist() == connected_components(graph, directed=False)[1].tolist()


def labelled(shared, split, *names):
    rows = pd.concat([read_labels(read_table(shared / name))[0] for name in names])
    return rows.assign(split=split, pixels="", origin="", fold=0)


def repeated(*parts):
    return list(
        find_repeats(pd.concat(parts, ignore_index=True).assign(rank=lambda rows: ranks(rows["split"]))).values()
    )


def test_known_overlaps_between_isic_years(shared):
    ham = labelled(shared, "test", "labels/HAM10000_metadata.csv")
    sizes = ham["group"].value_counts()
    assert (len(ham), len(sizes), (sizes > 1).sum()) == (10_015, 7_470, 1_956)

    isic2019 = labelled(shared, "train", "labels/ISIC_2019_Training_GroundTruth.csv")
    parts = [
        labelled(shared, "test", f"isic2017/ISIC-2017_{p}_Part3_GroundTruth.csv")
        for p in ("Training", "Validation", "Test_v2")
    ]
    assert len(repeated(isic2019, parts[2])) == 595
    assert len(repeated(isic2019, ham)) == 10_015

    isic2016 = labelled(
        shared, "train", *(f"labels/ISBI2016_ISIC_Part3_{p}_GroundTruth.csv" for p in ("Training", "Test"))
    )
    assert [len(repeated(isic2016, part)) for part in parts] == [1_051, 3, 0]
    both = pd.concat([isic2016, *parts], ignore_index=True)
    both["label"] = np.where(both["label"].isin(["malignant", "1", "melanoma"]), "melanoma", "benign")
    assert {finding.image for finding in find_conflicts(both)} == {"ISIC_0000077", "ISIC_0000511", "ISIC_0010094"}
    only_2016 = both.drop_duplicates("image", keep=False).query("split == 'train'")
    assert (len(only_2016), (only_2016["label"] == "melanoma").sum()) == (225, 41)
