"""`data.also` and `data.external`."""

import re
from pathlib import Path

import pytest
import yaml
from PIL import Image
from sklearn.metrics import roc_auc_score

import bench
from bench.data.audit import describe_audit
from bench.errors import Refused
from bench.study import load_study
from tests.helpers import dataset, mlflow_runs, picture, save, stored, sweep, write_study, write_table
from tests.test_formats import write_isic2017


def write_source(folder, rows, header="image,label,patient_id"):
    """Each row is (name, picture or its seed, further cells)."""
    for name, image, *_ in rows:
        save(picture(image) if isinstance(image, int) else image, Path(folder) / name)
    lines = [",".join([name, *cells]) for name, _, *cells in rows]
    (path := Path(folder) / "labels.csv").write_text("\n".join([header, *lines]))
    return {"format": "table", "path": str(path)}


def strangers(first, count=8, labels=("benign", "melanoma")):
    return [(f"{n}.png", first + n, labels[n % len(labels)], f"p{n}") for n in range(count)]


def main_source(folder, count=40, size=(48, 40)):
    """Patients p0, p1, ...; every fifth is a test patient and the one before a validation patient."""
    splits = ("train", "train", "train", "validation", "test")
    rows = [(name, picture(n, size), *cells, splits[n % 5]) for name, n, *cells in strangers(0, count)]
    return write_source(folder, rows, "image,label,patient_id,split")


def test_also_images_are_only_trained_on(tmp_path):
    main, more = write_source(tmp_path / "a", strangers(0, 40)), write_source(tmp_path / "b", strangers(100, 20))
    for settings in ({}, {"folds": 3}):
        alone, joined = dataset(**main, **settings), dataset(**main, **settings, also=[more])
        own, added = (joined.rows[joined.rows["origin"] == origin] for origin in ("", "also[0]"))
        places = ["image", "split", "fold"]
        assert own[places].to_numpy().tolist() == alone.rows[places].to_numpy().tolist()
        # The names and the patients' ids are the main source's too, and mean other images and people.
        assert len(added) == 20 and joined.rows["image"].is_unique and not joined.audit.findings
        for fold in range(1, 4) if settings else [None]:
            assert added["image"].isin(joined.training_rows(fold)["image"]).all()
            assert not added["image"].isin(joined.evaluated_rows(fold)["image"]).any()


@pytest.mark.parametrize("folds", [None, 2])
def test_also_images_that_repeat_the_main_source_are_left_out(tmp_path, folds):
    size = (160, 160)
    rows = [
        ("test-copy.png", picture(4, size), "benign", "x"),
        ("its-patient.png", 101, "benign", "x"),
        ("test-turned.png", picture(9, size).transpose(Image.Transpose.ROTATE_90), "melanoma", "y"),
        ("train-copy.png", picture(0, size), "melanoma", "z"),
        ("train-turned.png", picture(1, size).transpose(Image.Transpose.ROTATE_90), "melanoma", "w"),
        ("new.png", 102, "benign", "v"),
    ]
    data = dataset(**main_source(tmp_path / "a", size=size), also=write_source(tmp_path / "b", rows), folds=folds)
    # Folds hold out every training image of the main source once.
    assert set(data.rows["image"][data.rows["origin"] != ""]) == {"new.png", *([] if folds else ["train-turned.png"])}
    assert (data.rows["origin"] == "").sum() == 40
    assert [each.image for each in data.audit.findings if each.kind == "conflict"] == ["train-copy.png"]
    assert any("1 image that an earlier source has" in note for note in data.audit.notes)


def test_an_isic_id_is_the_same_photograph_in_every_source(tmp_path):
    rows = [
        (f"ISIC_{n:07}.png", n, *cells[1:], ("train", "validation", "test")[n % 3])
        for n, (_, *cells) in enumerate(strangers(0, 18))
    ]
    main = write_source(tmp_path / "a", rows, "image,label,patient_id,split")
    other = [(f"ISIC_{n:07}_downsampled.png", 100 + n, ("benign", "melanoma")[n % 2], "") for n in (0, 1, 2, 50, 51)]
    other = write_source(tmp_path / "b", other)
    assert (dataset(**main, also=[other]).rows["origin"] != "").sum() == 2
    assert [name[5:12] for name in dataset(**main, external={"B": other}).split("B")["image"]] == [
        "0000002",
        "0000050",
        "0000051",
    ]


def test_an_external_image_gives_way_to_a_training_one(tmp_path):
    size = (160, 160)
    main, more = main_source(tmp_path / "a", size=size), write_source(tmp_path / "b", strangers(200))
    rows = [
        *strangers(100),
        ("train-copy.png", picture(0, size), "benign", "x"),
        ("its-patient.png", 150, "benign", "x"),
        ("validation-turned.png", picture(3, size).transpose(Image.Transpose.ROTATE_90), "melanoma", "y"),
        ("also-copy.png", 200, "benign", "z"),
        ("test-copy.png", picture(4, size), "benign", "w"),
    ]
    alone, data = (
        dataset(**main, also=more),
        dataset(**main, also=more, external={"B": write_source(tmp_path / "c", rows)}),
    )
    assert set(data.split("B")["image"]) == {*(name for name, *_ in strangers(100)), "test-copy.png"}
    assert data.training_digest(None) == alone.training_digest(None) and data.split_record == alone.split_record
    assert [(each.split, each.dropped) for each in data.audit.findings] == [("B", True)] * 4
    assert "The external set B has 9 images. Left out: 4 images related" in " ".join(describe_audit(data.audit))


def test_ids_hold_across_two_parts_of_one_table(tmp_path):
    rows = [(*row, "A") for row in strangers(0, 30)] + [(f"b{name}", *cells, "B") for name, *cells in strangers(100, 6)]
    rows += [(f"new{n}.png", 200 + n, ("benign", "melanoma")[n % 2], f"q{n}", "B") for n in range(4)]
    source = write_source(tmp_path, rows, "image,label,patient_id,Centre")
    data = dataset(**source, where={"Centre": "A"}, external={"B": {**source, "where": {"Centre": "B"}}})
    tested = {f"b{name}" for name in data.split("test")["image"] if int(name[:-4]) < 6}
    assert set(data.split("B")["image"]) == {*tested, *(f"new{n}.png" for n in range(4))}


def test_a_further_source_speaks_the_studys_classes(tmp_path):
    main, other = main_source(tmp_path / "a"), write_source(tmp_path / "b", strangers(100, 9, ("MEL", "Benign", "BCC")))
    with pytest.raises(
        Refused, match=r"BCC, MEL are not among the study's classes. Write one of these under data.external.B,"
    ):
        dataset(**main, external={"B": other})
    with pytest.raises(
        Refused, match=r'data.also\[0\].classes .* "melanom", which the study lacks; did you mean "melanoma"'
    ):
        dataset(**main, also={**other, "classes": {"melanom": "MEL"}})
    with pytest.raises(Refused, match=r"correct data.also\[0\].path"):
        dataset(**main, also={**other, "path": str(tmp_path / "data.path")})

    def labels(**settings):
        return dataset(**main, external={"B": other | settings}).split("B")["label"].value_counts().to_dict()

    assert labels(classes={"melanoma": "mel"}) == {"melanoma": 3}
    assert labels(classes={"melanoma": "MEL"}, rest="benign") == {"melanoma": 3, "benign": 6}
    assert labels(drop=["MEL", "BCC"]) == {"benign": 3}
    assert labels(classes={"melanoma": "MEL"}, rest="benign", limit=3) == {"melanoma": 1, "benign": 2}


def test_names_of_sets_classes_and_columns_keep_their_spelling(project):
    source = {"format": "table", "path": "b/labels.csv", "classes": {"Is Ill": "X"}, "where": {"Image-Type": "a"}}
    data = load_study(write_study(data={**source, "also": source, "external": {"St Mary-2": source}})).data
    assert list(data.external) == ["St Mary-2"]
    for each in data.sources.values():
        assert (*each.classes, *each.where, each.path) == ("Is Ill", "Image-Type", str(Path("b/labels.csv").absolute()))
    with pytest.raises(Refused, match="name is taken"):
        load_study(write_study(data={**source, "external": {"Test": source}}))
    with pytest.raises(Refused, match=r'data.external.B.clases is not a known key; did you mean "classes"'):
        load_study(write_study(data={**source, "external": {"B": {**source, "clases": {}}}}))


def test_adding_an_external_set_scores_the_stored_weights(project):
    data = {"format": "table", "path": str(write_table("data"))}
    other = write_source("other", [(f"img/{n:03}.png", 100 + n, ("benign", "melanoma")[n % 2], "") for n in range(8)])
    sweep(write_study(data=data))
    [before] = stored().probabilities.values()
    tally = sweep(study := write_study(data={**data, "external": {"St Mary (2019)": other}}))
    [table] = stored().probabilities.values()
    assert not tally.trained and len(tally.rescored) == len(mlflow_runs()) == 1
    assert table[: len(before)].equals(before) and table["split"][len(before) :].tolist() == ["St Mary (2019)"] * 8
    assert any(re.fullmatch(r"test_St-Mary.*/auc", name) for name in mlflow_runs()[0].data.metrics)
    assert len(sweep(study).reused) == 1

    Path("other").rename("moved")
    moved = {**other, "path": "moved/labels.csv"}
    assert bench.report(write_study(data={**data, "external": {"St Mary (2019)": moved}}), quiet=True).results[
        "headline"
    ]
    save(picture(300), "moved/img/000.png")
    with pytest.raises(Refused, match="images have changed"):
        bench.report(study, quiet=True)

    assert not sweep(write_study(data={**data, "external": {"St Mary (2019)": moved}, "score_test": False})).trained
    assert set(next(iter(stored().probabilities.values()))["split"]) == {"validation"}


def test_predict_and_score_take_sources(project):
    other = write_source("other", [(f"img/{n}.png", 100 + n, ("NV", "MEL", "BCC")[n % 3], "") for n in range(18)])
    other["classes"] = {"melanoma": "MEL", "benign": "NV"}
    study = write_study(data={"format": "table", "path": str(write_table("data")), "external": {"B": other}})
    sweep(study)
    Path("source.yaml").write_text(yaml.safe_dump(other))
    inline = "{format: table, path: other/labels.csv, classes: {melanoma: MEL, benign: NV}}"
    table = bench.predict(study, "B", output="ours.csv", quiet=True)
    [kept] = stored().probabilities.values()
    kept = kept[kept["split"] == "B"]
    assert sorted(table["image"]) == kept["image"].tolist()
    expected = roc_auc_score(kept["label"] == "melanoma", kept["melanoma"])
    for source in (other, "source.yaml", inline):
        assert bench.predict(study, source, quiet=True).equals(table)
        assert bench.score(source, "ours.csv", quiet=True)["headline"]["value"] == pytest.approx(expected)

    bench.predict(study, Path("other").absolute(), output="all.csv", quiet=True)
    table.set_index("image")["melanoma"].rename("target").to_csv("kaggle.csv")
    for file in ("all.csv", "kaggle.csv"):
        scores = bench.score(study, file, split="B", quiet=True)
        assert scores["headline"]["value"] == pytest.approx(expected) and scores["images"] == 12
    with pytest.raises(Refused, match="lacks all 6 images of the truth"):
        bench.score(study, "ours.csv")
    with pytest.raises(Refused, match='no set "C" that can be scored; choose from'):
        bench.score(study, "ours.csv", split="C")
    with pytest.raises(Refused, match='the source: clases is not a known key; did you mean "classes"'):
        bench.predict(study, {**other, "clases": {}})


def test_metadata_is_found_by_its_own_name_and_is_blank_where_a_source_lacks_it(tmp_path):
    main = write_source(tmp_path / "a", [(*row, "3") for row in strangers(0, 20)], "image,label,patient_id,Fitzpatrick")
    data = dataset(**main, external={"B": write_source(tmp_path / "b", strangers(100))})
    assert data.columns(["skin_tone"])["metadata"] == {"skin_tone": ["3"] * 20 + [""] * 8}
    assert list(data.columns(["Fitzpatrick", "skin_tone"])["metadata"]) == ["fitzpatrick"]


def kept_of(data, role):
    return sorted(data.rows.loc[data.rows["origin"] == ("B" if role == "external" else "also[0]"), "image"])


@pytest.mark.parametrize("role", ["also", "external"])
@pytest.mark.parametrize(
    ("header", "own", "other"),
    [
        ("patient_id,lesion_id", {}, {"columns": {"group": "patient_id"}}),
        ("patient_id,lesion_id", {"columns": {"group": "patient_id"}}, {}),
        ("Akte,size", {"columns": {"group": "Akte", "ignore": "size"}}, {}),
        ("x,y", {"columns": {"ignore": ["x", "y"]}}, {"columns": {"ignore": ["x", "y"]}}),  # ids in the file names
    ],
)
def test_ids_hold_across_parts_of_a_table_however_each_part_finds_them(tmp_path, role, header, own, other):
    patients = [*((n, "A") for n in range(40)), *((n, "B") for n in (*range(10), 50, 51))]
    splits = ("train", "train", "train", "validation", "test")
    rows = [
        (
            f"PAT_{n}_{i}.png",
            i,
            ("benign", "melanoma")[n % 2],
            f"P{n}",
            f"L{i}",
            centre,
            splits[n % 5 * (centre == "A")],
        )
        for i, (n, centre) in enumerate(patients)
    ]
    source = write_source(tmp_path / "a", rows, f"image,label,{header},centre,split")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    further = {"format": "table", "path": str(tmp_path / "link/labels.csv"), "where": {"centre": "B"}, **other}
    if header == "x,y":
        own = {**own, "names": "ids"}
    main = {**source, "where": {"centre": "A"}, **own}
    data = dataset(**main, **{role: {"B": further} if role == "external" else [further]})
    free = [n for n in range(10) if splits[n % 5] == ("test" if role == "external" else "train")]
    assert sorted(int(name.split("_")[1]) for name in kept_of(data, role)) == [*free, 50, 51]
    if role == "external":
        assert data.training_digest(None) == dataset(**main).training_digest(None)


def test_the_archives_ids_hold_in_any_file_and_others_are_only_counted(tmp_path):
    rows = [
        (*row[:3], f"IP_{n:07}", f"IL_{n:07}", "train" if n < 16 else "test") for n, row in enumerate(strangers(0, 20))
    ]
    main = write_source(tmp_path / "a", rows, "image,label,patient_id,lesion_id,split")
    rows = [(*row[:3], f"IL_{14 + n:07}") for n, row in enumerate(strangers(100))]
    data = dataset(**main, external={"B": write_source(tmp_path / "b", rows, "image,label,lesion")})
    assert kept_of(data, "external") == [f"{n}.png" for n in range(2, 8)]
    assert any("Kept: 4 images related to a test image" in note for note in data.audit.notes)
    data = dataset(**main_source(tmp_path / "c"), external={"B": write_source(tmp_path / "d", strangers(100))})
    assert len(data.split("B")) == 8 and any("8 ids that the study's other" in note for note in data.audit.notes)


def test_a_copy_that_is_left_out_still_ties_its_patient_to_training(tmp_path):
    rows = [(*row[:3], ("train", "validation", "test")[n % 3]) for n, row in enumerate(strangers(0, 18))]
    main = write_source(tmp_path / "a", rows, "image,label,split")
    rows = [
        ("copy.png", 0, "benign", "IP_0000001"),
        *((*row[:3], f"IP_00001{n:02}") for n, row in enumerate(strangers(50))),
    ]
    other = write_source(tmp_path / "c", [("same.png", 99, "benign", "IP_0000001"), *strangers(100, 2)])
    data = dataset(**main, also=write_source(tmp_path / "b", rows), external={"B": other})
    assert kept_of(data, "external") == ["0.png", "1.png"]


def test_one_official_split_can_be_an_external_set(tmp_path):
    source = {"format": "isic2017", "path": str(write_isic2017(tmp_path / "b")), "classes": {"melanoma": "melanoma"}}
    main = write_source(tmp_path / "a", strangers(1000, 40))
    whole, tested = (
        dataset(**main, external={"B": source | more}).split("B") for more in ({}, {"splits": {"test": "test"}})
    )
    assert (len(whole), len(tested)) == (6, 2)


def test_score_takes_the_decision_where_there_is_one(tmp_path):
    source = write_source(tmp_path, strangers(0, 10))
    lines = [f"{n}.png,0.9,0.1,{('benign', 'melanoma')[n % 2 * (n < 7)]}" for n in range(10)]
    (tmp_path / "p.csv").write_text("\n".join(["image,benign,melanoma,decision", *lines]))
    scores = bench.score({**source, "metric": "balanced-accuracy"}, tmp_path / "p.csv", quiet=True)
    assert scores["headline"]["value"] == pytest.approx(0.8)


def test_the_report_tells_of_an_external_set_that_was_dropped(project):
    data = {"format": "synthetic", "count": 36}
    sets = {name: {"format": "synthetic", "count": 30} for name in "AB"}
    for names, is_told in (("A", False), ("AB", False), ("B", True)):
        study = write_study(data={**data, "external": {name: sets[name] for name in names}}, report={"resamples": 100})
        summary = " ".join(bench.run(study, "cpu", quiet=True).report.results["summary"])
        assert ("An external set was changed or removed" in summary) == is_told
