import pickle
import re
from collections import Counter

import numpy as np
import pytest

from bench import Refused
from bench.data.decoding import Resize
from bench.data.formats.isic import ISIC2018_CLASSES
from tests.helpers import dataset, picture, save, write_table


def counts(data, column):
    return dict(Counter(data.rows[column]))


def isic_image(folder, number):
    save(picture(number), folder / f"ISIC_{number:07}.jpg")
    return f"ISIC_{number:07}"


def write_isic2017(root):
    for start, part in ((0, "Training"), (100, "Validation"), (200, "Test_v2")):
        labels, metadata = ["image_id,melanoma,seborrheic_keratosis"], ["image_id,age_approximate,sex"]
        folder = root / f"ISIC-2017_{part}_Data"
        for number in range(start, start + 6):
            name = isic_image(folder, number)
            save(picture(0), folder / f"{name}_superpixels.png")
            labels.append(f"{name},{float(number % 3 == 0)},{float(number % 3 == 1)}")
            metadata.append(f"{name},{number or 'unknown'},female")
        (root / f"ISIC-2017_{part}_Part3_GroundTruth.csv").write_text("\n".join(labels))
        (folder / f"ISIC-2017_{part}_Data_metadata.csv").write_text("\n".join(metadata))
    return root


def test_isic2017(tmp_path):
    data = dataset("isic2017", write_isic2017(tmp_path))
    assert counts(data, "split") == {"train": 6, "validation": 6, "test": 6}
    assert data.rows["label"].tolist()[:3] == list(data.task.classes) == ["melanoma", "seborrheic_keratosis", "nevus"]
    assert data.task.scored == ("melanoma", "seborrheic_keratosis")
    assert data.columns(["age"])["metadata"]["age"][:3] == ["", "1", "2"]
    assert counts(dataset("isic2017", tmp_path, train_on=["train", "validation"]), "split") == {"train": 12, "test": 6}


def test_isic2017_with_the_melanomas_of_2016(tmp_path):
    old = tmp_path / "2016"
    isic_image(old / "ISBI2016_ISIC_Part3_Training_Data", 900), isic_image(old / "ISBI2016_ISIC_Part3_Test_Data", 902)
    training = "ISIC_0000000,benign\nISIC_0000900,malignant\nISIC_0000901,benign\nISIC_0000201,malignant\n"
    (old / "ISBI2016_ISIC_Part3_Training_GroundTruth.csv").write_text(training)
    (old / "ISBI2016_ISIC_Part3_Test_GroundTruth.csv").write_text("ISIC_0000902,1.0\nISIC_0000903,0.0")
    data = dataset("isic2017", write_isic2017(tmp_path / "2017"), extra_melanomas=str(old))
    labels = data.split("train").set_index("image")["label"]
    assert len(labels) == 8 and set(labels[["ISIC_0000000", "ISIC_0000900", "ISIC_0000902"]]) == {"melanoma"}
    assert [(each.kind, each.other, each.dropped) for each in data.audit.findings] == [("id", "ISIC_0000201", True)]


def write_ham10000(root, layout):
    numbers = range(70)
    for number in numbers:
        part = "ISIC2018_Task3_Training_Input" if layout == "challenge" else f"HAM10000_images_part_{number % 2 + 1}"
        for folder in {part, part.lower()} if layout == "kaggle" else {part}:
            isic_image(root / folder, number)
    if layout == "challenge":
        flags = "".join(f"ISIC_{n:07},{','.join(str(float(n % 7 == k)) for k in range(7))}\n" for n in numbers)
        (root / "ISIC2018_Task3_Training_GroundTruth.csv").write_text(f"image,{','.join(ISIC2018_CLASSES)}\n{flags}")
        lesions = "".join(f"ISIC_{n:07},HAM_{n % 35}\n" for n in numbers)
        (root / "ISIC2018_Task3_Training_LesionGroupings.csv").write_text(f"image,lesion_id\n{lesions}")
        return root
    text = "lesion_id,image_id,dx,age\n" + "".join(
        f"HAM_{n % 35},ISIC_{n:07},{ISIC2018_CLASSES[n % 7].lower()},80.0\n" for n in numbers
    )
    name = {"kaggle": "HAM10000_metadata.csv", "dataverse": "HAM10000_metadata", "tab": "HAM10000_metadata.tab"}[layout]
    (root / name).write_text(text.replace(",", "\t") if layout == "tab" else text)
    return root


@pytest.mark.parametrize("layout", ["kaggle", "dataverse", "tab"])
def test_every_layout_of_ham10000_gives_the_same_grouped_splits(tmp_path, layout):
    official, other = (dataset("isic2018", write_ham10000(tmp_path / name, name)) for name in ("challenge", layout))
    columns = ["image", "label", "split", "group"]
    assert official.rows[columns].equals(other.rows[columns])
    assert len(other.rows) == 70 and other.rows.groupby("group")["split"].nunique().max() == 1
    assert (other.task.classes, other.task.metric) == (ISIC2018_CLASSES, "balanced-accuracy")


def test_isic2018_uses_an_official_test_set(tmp_path):
    write_ham10000(tmp_path, "dataverse")
    names = [isic_image(tmp_path / "ISIC2018_Task3_Test_Images", number) for number in (500, 501)]
    rows = "".join(f"{name},mel\n" for name in [*names, "ISIC_0035068"])
    (tmp_path / "ISIC2018_Task3_Test_GroundTruth.csv").write_text(f"image_id,dx\n{rows}")
    assert dataset("isic2018", tmp_path).split("test")["image"].tolist() == names


def write_folders(root, folders, count=10):
    for index, folder in enumerate(folders):
        for number in range(count):
            save(picture(100 * index + number), root / folder / f"{number}.{'JPG' if number % 2 else 'png'}")
        for litter in (".DS_Store", "._1.JPG", "Thumbs.db"):
            (root / folder / litter).write_bytes(b"\0")
    return root


def test_folders_of_classes_are_split(tmp_path):
    save(picture(0), tmp_path / ".ipynb_checkpoints" / "a.png")
    save(picture(0), tmp_path / "reports" / "figure.png")
    (tmp_path / "mlruns").mkdir()
    data = dataset("folders", write_folders(tmp_path, ["benign", "melanoma"]))
    assert counts(data, "split") == {"train": 14, "validation": 2, "test": 4}
    assert data.task.scored == ("melanoma",)


def test_a_file_name_that_is_no_utf8_can_be_stored(tmp_path):
    save(picture(999), write_folders(tmp_path, ["a", "b"]) / "a" / "n\udce6vus.png")
    assert b"a/n\\xe6vus.png" in " ".join(dataset("folders", tmp_path).rows["image"]).encode()


def test_equal_file_names_in_two_splits_are_different_images(tmp_path):
    data = dataset("folders", write_folders(tmp_path, ["Train/a", "Train/b", "val/a", "val/b", "Test/A", "Test/b"]))
    assert counts(data, "split") == {"train": 20, "validation": 20, "test": 20}
    assert data.task.classes == data.task.scored == ("a", "b")
    assert not data.audit.findings


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/a", "train/b", "test"], "outside any class folder"),
        (["train/a", "train/b", "holdout/a"], "beside others (holdout)"),
        (["data/train/a", "data/test/a"], "one level down"),
        (["a/train", "b/train"], "one level down"),
        (["only"], "has 1 class"),
        (["label", "b"], 'cannot be called "label"'),
    ],
)
def test_unclear_folders_are_refused(tmp_path, folders, message):
    with pytest.raises(Refused, match=re.escape(message)):
        dataset("folders", write_folders(tmp_path, folders, 3))


def test_dermamnist(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {f"{part}_images": rng.integers(0, 256, (7, 28, 28, 3), np.uint8) for part in ("train", "val", "test")}
    arrays |= {f"{part}_labels": np.arange(7, dtype=np.uint8)[:, None] for part in ("train", "val", "test")}
    np.savez_compressed(tmp_path / "dermamnist.npz", **arrays)
    data = pickle.loads(pickle.dumps(dataset("medmnist", tmp_path)))  # as a worker process gets it
    assert data.split("test")["label"].tolist() == ["AKIEC", "BCC", "BKL", "DF", "MEL", "NV", "VASC"]
    assert (data.pixels("validation", Resize(28)) == arrays["val_images"]).all()
    (tmp_path / "dermamnist.npz").write_bytes((tmp_path / "dermamnist.npz").read_bytes()[:9000])
    with pytest.raises(Refused, match="not a whole MedMNIST file"):
        dataset("medmnist", tmp_path)


def test_synthetic_lesions_follow_the_seed():
    first, again, other = (dataset("synthetic", seed=seed, count=30).rows["pixels"] for seed in (0, 0, 1))
    assert first.equals(again) and first.is_unique and not set(first) & set(other)


def test_classes_merge_drop_and_rename(tmp_path):
    table = write_table(tmp_path, ["MEL", "NV", "BKL", "UNK"], 32)
    data = dataset("table", table, classes={"melanoma": "mel"}, rest="other", drop="UNK")
    assert counts(data, "label") == {"melanoma": 8, "other": 16} and data.task.scored == ("melanoma",)
    assert dataset("table", table, drop=["MEL", "UNK"], positive="bkl").task.scored == ("BKL",)
    with pytest.raises(Refused, match='did you mean "MEL"'):
        dataset("table", table, drop="MELA")
    with pytest.raises(Refused, match="needs two classes"):
        dataset("table", table, positive="MEL")


@pytest.mark.parametrize(
    ("format", "name", "command"),
    [
        ("isic2017", "", "isic2017"),
        ("isic2018", "", "isic2018"),
        ("medmnist", "dermamnist_64.npz", "dermamnist --size 64"),
    ],
)
def test_missing_data_prints_the_command_that_fetches_it(tmp_path, format, name, command):
    with pytest.raises(Refused, match=re.escape(f"bench fetch {command} --output '{tmp_path}/my data'")):
        dataset(format, tmp_path / "my data" / name)
