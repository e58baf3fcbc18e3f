"""The public data sets as they are downloaded, one record each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.data.formats.isic import ISIC2017, ISIC2018
from bench.data.labels import ARCHIVE_LABELS, MALIGNANCY

_PERSON = ("age", "sex", "site", "skin_tone")
_TWO = ("benign", "malignant")


class File(NamedTuple):
    names: str
    """Without the suffix. Of several with "|" between them, the first that is there is read."""
    is_needed: bool = False
    """Whether it must be there, with a row for every image."""
    key: str | None = None
    """The column that joins it, where that is not the image."""


@dataclass(frozen=True)
class Layout:
    tables: Mapping[str, tuple[File, ...]]
    """For each split, the table with one row per image, and then those that are joined to it."""
    classes: tuple[str, ...] = ()
    """Empty where they vary from one download to the next."""
    label: tuple[str, ...] = ()
    """The columns that may hold the labels. With none, there is a 0/1 column for each class or a usual name."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    groups: tuple[str, ...] = ()
    copies: File | None = None
    """A table of pairs of images that are one photograph."""
    metadata: tuple[str, ...] = _PERSON
    """Only these are kept, because many other columns give the label away."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    folders: Mapping[str, str] = field(default_factory=dict)
    """The image folders of the held-out splits whose labels and images must be there together or not at all."""
    metric: str = "auc"
    scored: tuple[str, ...] = ()
    unscored_images: tuple[str, ...] = ()


LAYOUTS = {
    "isic2016": Layout(
        {
            "train": (File("ISBI2016_ISIC_Part3_Training_GroundTruth"),),
            "test": (File("ISBI2016_ISIC_Part3_Test_GroundTruth"),),
        },
        _TWO,
        spellings=MALIGNANCY,
        folders={"test": "ISBI2016_ISIC_Part3_Test_Data"},
    ),
    "isic2017": Layout(
        {
            split: (File(f"ISIC-2017_{part}_Part3_GroundTruth"), File(f"ISIC-2017_{part}_Data_metadata"))
            for split, part in (("train", "Training"), ("validation", "Validation"), ("test", "Test_v2"))
        },
        ISIC2017.classes,
        folders={"validation": "ISIC-2017_Validation_Data", "test": "ISIC-2017_Test_v2_Data"},
        scored=ISIC2017.scored,
    ),
    "isic2018": Layout(
        {
            "train": (
                File("ISIC2018_Task3_Training_GroundTruth|HAM10000_metadata"),
                File("HAM10000_metadata"),
                File("ISIC2018_Task3_Training_LesionGroupings"),
            ),
            "validation": (File("ISIC2018_Task3_Validation_GroundTruth"),),
            "test": (File("ISIC2018_Task3_Test_GroundTruth"),),
        },
        ISIC2018.classes,
        metadata=(*_PERSON, "dataset"),
        metric=ISIC2018.metric,
        unscored_images=ISIC2018.unscored_images,
    ),
    "isic2019": Layout(
        {
            split: (File(f"ISIC_2019_{part}_GroundTruth"), File(f"ISIC_2019_{part}_Metadata"))
            for split, part in (("train", "Training"), ("test", "Test"))
        },
        ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"),
        groups=("lesion_id",),
        metric="balanced-accuracy",
    ),
    "isic2020": Layout(
        {"train": (File("ISIC_2020_Training_GroundTruth_v2|ISIC_2020_Training_GroundTruth|train"),)},
        _TWO,
        label=("target", "benign_malignant"),
        spellings=MALIGNANCY,
        groups=("patient_id", "lesion_id"),
        copies=File("ISIC_2020_Training_Duplicates", key="image_name_1"),
    ),
    "isic2024": Layout(
        {
            "train": (
                File("ISIC_2024_Training_GroundTruth|train-metadata"),
                File("train-metadata|metadata", is_needed=True),
                File("ISIC_2024_Training_Supplement"),
            )
        },
        _TWO,
        label=("malignant", "target"),
        spellings=MALIGNANCY,
        groups=("patient_id",),
        metadata=(*_PERSON, "clin_size_long_diam_mm", "tbp_tile_type", "attribution"),
        metric="pauc",
    ),
    "isic-archive": Layout(
        {"train": (File("metadata"),)},
        label=ARCHIVE_LABELS,
        groups=("patient_id", "lesion_id"),
        metadata=(*_PERSON, "image_type", "dermoscopic_type", "attribution"),
    ),
    "milk10k": Layout(
        {
            "train": (
                File("MILK10k_Training_Metadata"),
                File("MILK10k_Training_GroundTruth", is_needed=True, key="lesion_id"),
                File("MILK10k_Training_Supplement"),
            )
        },
        ("AKIEC", "BCC", "BEN_OTH", "BKL", "DF", "INF", "MAL_OTH", "MEL", "NV", "SCCKA", "VASC"),
        groups=("lesion_id",),
        metadata=(*_PERSON, "image_type"),
        metric="macro-f1",
    ),
    "pad-ufes-20": Layout(
        {"train": (File("PAD-UFES-20_metadata|metadata"),)},
        ("ACK", "BCC", "MEL", "NEV", "SCC", "SEK"),
        label=("diagnostic",),
        groups=("patient_id",),  # lesion_id repeats across patients
        metadata=(*_PERSON, "gender", "itch", "grew", "hurt", "changed", "bleed", "elevation"),
        # No row with a blank gender is a cancer, so it does not become sex, which is stacked on by default.
        renamed={"region": "site", "gender": "gender"},
        metric="balanced-accuracy",
    ),
}
