"""The keys under `data`: where images come from, and how they are split."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bench.study.fields import Choice, FilePath, Metric, OneOrMore, Settings, Text, TextOrBlank, Texts, as_list
from bench.text import plain

DATA_PATHS = ("path", "images")
HOLD_OUT_HINT = "take validation out of data.train_on, or set data.folds"

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_AnySpelling = BeforeValidator(lambda name: SPLIT_NAMES.get(str(name).lower(), name))
SplitName = Annotated[Literal["train", "validation", "test"], _AnySpelling]
TrainedSplit = Annotated[Literal["train", "validation"], _AnySpelling]
Format = Literal[
    "isic2016", "isic2017", "isic2018", "isic2019", "isic2020", "isic2024", "isic-archive", "milk10k", "pad-ufes-20",
    "folders", "table", "medmnist", "synthetic",
]  # fmt: skip
_FORMATS_OF_KEYS = {
    **dict.fromkeys(["names", "unknown_ids"], ("table", "folders")),
    **dict.fromkeys(["images", "sheet"], ("table",)),
    "subfolders": ("folders",),
    "count": ("synthetic",),
}


class Columns(Settings):
    image: Text | None = None
    """The column of image paths or ids."""
    label: Texts = ()
    """The column of labels, or the one-hot columns."""
    split: Text | None = None
    """The column that says `train`, `validation` or `test`."""
    group: Texts = ()
    """The columns of lesion or patient ids."""
    ignore: Texts = ()
    """Columns that are only metadata, though they look like ids, a split or labels."""


class SourceSettings(Settings):
    """The keys that `data`, each entry of `also` and each of `external` share."""

    format: Annotated[Format, Choice]
    """How the data is laid out."""
    path: FilePath | None = None
    """The folder, table or `.npz` file."""
    limit: int | None = Field(default=None, ge=2)
    """At most this many images per split, stratified."""
    classes: dict[Text, Texts] = Field(default_factory=dict)
    """New class names, each with the classes that it renames or merges."""
    rest: Text | None = None
    """One name for every class that `classes` leaves out."""
    drop: Texts = ()
    """Classes to leave out."""
    where: dict[Text, Annotated[tuple[TextOrBlank, ...], OneOrMore]] = Field(default_factory=dict)
    """Only the table's rows with one of these values in each of these columns. `""` is a blank cell."""
    on_missing: Annotated[Literal["refuse", "drop"], Choice] = "refuse"
    """What happens to a table's row whose image is not there."""
    columns: Columns = Columns()
    """A table's column names, where they are not the usual ones."""
    splits: dict[SplitName, Texts] | None = None
    """The top folders, or the split column's values, that make each split. `{}` says that folders are classes."""
    subfolders: Annotated[Literal["by-name", "by-path", "ignore"], Choice] | None = None
    """For `folders`: how the subfolders of a class group its images."""
    names: Annotated[Literal["ids", "ignore"], Choice] | None = None
    """Whether the images' file names, or a table's folders, tell the patient or lesion."""
    unknown_ids: Texts | None = None
    """Values that stand for an unknown patient or lesion. `[]` says that even the commonest id is real."""
    images: FilePath | None = None
    """For `table`: the folder of images, where it is not the table's."""
    sheet: Text | None = None
    """For `table`: the workbook's sheet, where several list images."""
    count: int = Field(default=240, ge=30, le=1_000_000)
    """For `synthetic`: how many images to generate."""

    @property
    def named_labels(self) -> set[str]:
        """Those under `classes` or `drop`, in the form in which names are compared."""
        return {plain(name) for names in (self.drop, *self.classes.values()) for name in names}

    @model_validator(mode="after")
    def _fits_format(self) -> Self:
        if self.path is None and self.format != "synthetic":
            raise ValueError(f"needs a path for the format {self.format}")
        for key, owners in _FORMATS_OF_KEYS.items():
            if self.format not in owners and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"has {key}, which only the format {' or '.join(owners)} reads")
        for key in ("columns", "splits", "where", "on_missing") if self.format in ("medmnist", "synthetic") else ():
            if getattr(self, key) != type(self).model_fields[key].get_default(call_default_factory=True):
                raise ValueError(f"has {key}, which needs a table, and the format {self.format} has none")
        names = [name for names in (self.splits or {}).values() for name in names]
        if len(set(names)) < len(names):
            raise ValueError("must have each name under splits only once")
        return self


class TaskSettings(SourceSettings):
    """A source that also decides how it is scored."""

    positive: Text | None = None
    """With two classes, the disease."""
    metric: Metric | None = None
    """The headline metric, in place of the data set's official one."""


class DataSettings(TaskSettings):
    also: Annotated[tuple[SourceSettings, ...], OneOrMore, Field(max_length=50)] = ()
    """More sources of training images. They are never validated or tested on."""
    external: dict[Text, SourceSettings] = Field(default_factory=dict, max_length=50)
    """Named test sets from elsewhere. Nothing is trained or chosen on them."""
    train_on: Annotated[tuple[TrainedSplit, ...], OneOrMore] | None = None
    """The splits to train on."""
    validation_fraction: float = Field(default=0.15, gt=0, lt=0.9)
    """The share of training images held out where there is no validation split."""
    test_fraction: float = Field(default=0.2, gt=0, lt=0.9)
    """The share of training images held out where there is no test split."""
    folds: int | None = Field(default=None, ge=2, le=100)
    """Cross-validate over the training images in this many grouped folds."""
    on_leak: Annotated[Literal["drop", "refuse", "keep"], Choice] = "drop"
    """What happens to an image that certainly repeats a held-out one."""
    on_near_duplicate: Annotated[Literal["keep", "drop"], Choice] = "drop"
    """What happens to an image whose content shows the photograph or the lesion of a held-out one."""
    score_test: bool = True
    """False keeps the test set sealed while choices are made: the report is then on validation."""
    score_train: bool = False
    """Also store probabilities for the training images."""

    @property
    def trained_splits(self) -> tuple[str, ...]:
        return self.train_on or (("train", "validation") if self.folds else ("train",))

    @property
    def holds_out_validation(self) -> bool:
        return bool(self.folds) or "validation" not in self.trained_splits

    def scores(self, role: str) -> bool:
        """Whether the images of a set in this role get probabilities."""
        return {"train": self.score_train, "validation": True, "test": self.score_test}[role]

    @property
    def sources(self) -> dict[str, SourceSettings]:
        """This one, then the others, each by its key in the study file."""
        also = {f"data.also[{index}]": source for index, source in enumerate(self.also)}
        return {"data": self, **also, **{f"data.external.{name}": source for name, source in self.external.items()}}

    def without_paths(self, *keys: str, **options: Any) -> dict[str, Any]:
        """The settings but for `keys`, and but for where each source lies."""
        exclude: dict[str, Any] = {key: {"__all__": set(DATA_PATHS)} for key in ("also", "external")}
        return self.model_dump(mode="json", exclude=exclude | dict.fromkeys([*DATA_PATHS, *keys], True), **options)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, values: Any) -> Any:
        """Stored studies have `extra_melanomas`, which is an entry of `also`."""
        if not isinstance(values, dict) or "extra_melanomas" not in values:
            return values
        values = dict(values)
        if path := values.pop("extra_melanomas"):
            source = {"format": "isic2016", "path": path, "classes": {"melanoma": "malignant"}}
            values["also"] = [*as_list(values.get("also") or []), source]
        return values

    @model_validator(mode="after")
    def _can_be_split(self) -> Self:
        if self.train_on is not None and "train" not in self.train_on:
            raise ValueError("has a train_on without train; write [train] or [train, validation]")
        if not self.score_test and not self.holds_out_validation:
            raise ValueError(f"has score_test: false and nothing else to score; {HOLD_OUT_HINT}")
        if self.splits and not self.splits.get("train"):
            raise ValueError("must have train under splits")
        taken = ["train", "validation", "test"]
        for name in self.external:
            if name.casefold() in taken:
                raise ValueError(
                    f'has the external set "{name}", and that name is taken, in any case, by a split or another set'
                )
            taken.append(name.casefold())
        return self
