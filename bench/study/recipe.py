"""The settings of one training run.

A default here never changes: training keys leave out settings at their default, so that a setting
added later does not retire stored runs. Presets supply the values that people want.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from bench.study.fields import Choice, OneOrMore, Settings, Text, locate

GROUP_SETTINGS = ("architecture", "weights", "resolution", "fit", "colour_constancy", "freeze", "precision")

Fraction = Annotated[float, Field(gt=0, lt=1)]


def _weights(text: str, info: ValidationInfo) -> str:
    return text.lower() if text.lower() in ("pretrained", "random") else locate(text, info)


def _freeze(text: str) -> str:
    return text.lower() if text.lower() in ("auto", "none", "all") else text


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class Recipe(Settings):
    preset: Annotated[Literal["mahbod2020"], Choice]
    """Fills in every setting that is not given."""
    architecture: Text
    """A timm model name, best with its weight tag."""
    weights: Annotated[str, AfterValidator(_weights)] = "pretrained"
    """`pretrained`, `random`, or a local checkpoint file."""
    resolution: int = Field(default=224, ge=8, le=2048)
    """The side of the square that the network sees, in pixels."""
    fit: Annotated[Literal["squash", "crop", "pad"], Choice] = "squash"
    """How an image becomes a square."""
    colour_constancy: Annotated[Literal["none", "grey-world", "shades-of-grey"], Choice] = "none"
    """How the colour of the light is taken out."""
    freeze: Annotated[Text, AfterValidator(_freeze)] = "auto"
    """The last frozen module, or `auto`, `none` or `all`."""
    head_units: int = Field(default=0, ge=0, le=16384)
    """The width of the head's hidden layer; 0 for a linear head."""
    head_std: float | None = Field(default=None, gt=0)
    """Draw the head's weights from a Gaussian of this deviation, in place of torch's initialisation."""
    head_lr_factor: float = Field(default=1.0, gt=0)
    """The head's learning rate as a multiple of the backbone's."""
    optimiser: Annotated[Literal["sgdm", "rmsprop", "adam"], Choice] = "sgdm"
    """SGD with classical momentum, RMSProp with decay 0.9, or Adam."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The backbone's first learning rate."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGDM's momentum."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The L2 penalty."""
    epochs: int = Field(default=15, ge=1, le=10_000)
    """Passes over every view of every training image."""
    lr_drops: Annotated[tuple[Fraction, ...], OneOrMore] = ()
    """The fractions of training after which the learning rate is divided by ten."""
    batch_size: int = Field(default=32, ge=2, le=65_536)
    """Views per step."""
    augmentation: Annotated[Literal["none", "eight-views"], Choice] = "none"
    """What is done to training images."""
    test_views: Annotated[Literal[1, 8], BeforeValidator(_whole)] = 1
    """How many views of an evaluated image are averaged."""
    balance: Annotated[Literal["none", "weighted-loss", "sampling"], Choice] = "none"
    """What is done about unequal classes."""
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Choice] = "auto"
    """The arithmetic of training; `auto` is 16-bit on CUDA and float32 elsewhere."""

    @property
    def train_views(self) -> int:
        return 8 if self.augmentation == "eight-views" else 1

    @property
    def stores_activations(self) -> bool:
        return self.freeze != "none"

    @property
    def group_key(self) -> tuple[Any, ...]:
        """Runs with equal keys have the same frozen layers over the same pixels."""
        return tuple(getattr(self, name) for name in GROUP_SETTINGS)

    @property
    def weights_file(self) -> str | None:
        return None if self.weights in ("pretrained", "random") else self.weights
