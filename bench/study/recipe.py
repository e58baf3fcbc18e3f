"""The settings of one training run.

A default here never changes: training keys leave out settings at their default, so that a setting
added later does not retire stored runs. Presets supply the values that people want.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo

from bench.papers import PAPER_PRESETS
from bench.study.code import Code, Sources, or_code
from bench.study.fields import Choice, LongText, OneOrMore, Settings, Text, locate, one_of
from bench.study.methods import COMMON_SETTINGS, METHODS, Method

GROUP_SETTINGS = (
    *("architecture", "weights", "resolution", "fit", "colour_constancy", "freeze", "precision"),
    *("method", "fisher_layer", "fisher_frame", "fisher_scales", "probe_depths", "probe_views"),
)
CODE_SETTINGS = ("architecture", "loss", "augmentation")
_NINE_SCALES = tuple(step / 2 for step in range(-6, 3))
_PROBE_CS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0)

Fraction = Annotated[float, Field(gt=0, lt=1)]
Optimiser = Annotated[Literal["sgdm", "rmsprop", "adam", "adamw"], Choice]
Depth = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Exponent = Annotated[float, Field(ge=-6, le=2)]


def _weights(text: str, info: ValidationInfo) -> str:
    return text.lower() if text.lower() in ("pretrained", "random") else locate(text, info)


def _freeze(text: str) -> str:
    if text.isdecimal():
        return str(int(text) or "none")
    return text.lower() if text.lower() in ("auto", "none", "all") else text


def _as_int(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def without_tag(architecture: str) -> str:
    """timm names a network's pretrained weights after a dot, as in resnet18.tv_in1k."""
    return architecture if Code.parse(architecture) else architecture.partition(".")[0]


class Recipe(Settings):
    preset: Annotated[str, Choice, one_of(["modern", *PAPER_PRESETS])]
    """Fills in every setting that is not given."""
    method: Annotated[str, Choice, one_of(METHODS)] = "finetune"
    """Train the network; or classify Fisher vectors of its features, as pretrained or as fine-tuned."""
    architecture: Annotated[LongText, or_code()]
    """A timm model name, best with its weight tag; or FILE.py:NAME."""
    weights: Annotated[str, AfterValidator(_weights)] = "pretrained"
    """`pretrained`, `random`, or a local checkpoint file."""
    resolution: int = Field(default=224, ge=8, le=2048)
    """The side of the square that the network sees, in pixels."""
    fit: Annotated[Literal["squash", "crop", "pad"], Choice] = "squash"
    """How an image becomes a square."""
    colour_constancy: Annotated[Literal["none", "grey-world", "shades-of-grey"], Choice] = "none"
    """How the colour of the light is taken out."""
    freeze: Annotated[Text, AfterValidator(_freeze)] = "auto"
    """The last frozen module, a number of stages, or `auto`, `none` or `all`."""
    head_units: int = Field(default=0, ge=0, le=16384)
    """The width of the head's hidden layer; 0 for a linear head."""
    head_std: float | None = Field(default=None, gt=0)
    """Draw the head's weights from a Gaussian of this deviation, in place of torch's initialisation."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Before the head's last layer."""
    head_epochs: int = Field(default=0, ge=0, le=10_000)
    """Epochs of a first stage, in which only the head is trained."""
    head_optimiser: Optimiser = "rmsprop"
    """That stage's optimiser."""
    head_learning_rate: float = Field(default=1e-3, gt=0)
    """That stage's learning rate."""
    head_lr_factor: float = Field(default=1.0, gt=0)
    """The head's learning rate as a multiple of the backbone's."""
    optimiser: Optimiser = "sgdm"
    """SGD with classical momentum, RMSProp with decay 0.9, Adam, or Adam with decoupled weight decay."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The backbone's first learning rate."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGDM's momentum."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The L2 penalty or, for AdamW, the decay."""
    loss: Annotated[LongText, or_code(["cross-entropy", "focal"])] = "cross-entropy"
    """What is minimised; or FILE.py:NAME."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """The share of each label that is spread over all classes."""
    epochs: int = Field(default=15, ge=1, le=10_000)
    """Passes over every view of every training image."""
    schedule: Annotated[Literal["constant", "cosine"], Choice] = "constant"
    """`cosine` warms the learning rate up for a tenth of training, then lowers it to zero."""
    lr_drops: Annotated[tuple[Fraction, ...], OneOrMore] = ()
    """The fractions of training after which the learning rate is divided by ten."""
    batch_size: int = Field(default=32, ge=2, le=65_536)
    """Views per step."""
    augmentation: Annotated[LongText, or_code(["none", "eight-views", "random-crop", "random-affine"])] = "none"
    """What is done to training images; or FILE.py:NAME."""
    test_views: Annotated[Literal[1, 8], BeforeValidator(_as_int)] = 1
    """How many views of an evaluated image are averaged."""
    balance: Annotated[Literal["none", "weighted-loss", "sampling"], Choice] = "none"
    """What is done about unequal classes."""
    priors: Annotated[Literal["as-trained", "equal"], Choice] = "as-trained"
    """`equal` takes the training images' class frequencies out of the probabilities."""
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Choice] = "auto"
    """The arithmetic of training; `auto` is 16-bit on CUDA and on a CPU with bfloat16 instructions."""

    fisher_layer: Text = "auto"
    """The module whose outputs are the descriptors; `auto` is the paper's, in a ResNet."""
    fisher_frame: int = Field(default=600, ge=8, le=2048)
    """The longer side of the frame at scale 1, in pixels. A smaller image keeps its size."""
    fisher_scales: Annotated[tuple[Exponent, ...], OneOrMore, Field(min_length=1, max_length=32)] = _NINE_SCALES
    """The scales, as powers of two."""
    fisher_components: int = Field(default=64, ge=1, le=1024)
    """Gaussians in the mixture."""
    fisher_images: int = Field(default=1000, ge=1)
    """The mixture is fitted on at most this many training images."""
    svm_c: float = Field(default=10.0, gt=0)
    """The SVM's cost of a margin violation."""

    probe_depths: Annotated[tuple[Depth, ...], OneOrMore, Field(min_length=1, max_length=48)] = (0.25, 0.5, 0.75, 1)
    """Which layers a probe pools, as fractions of the network's blocks or stages."""
    probe_views: Annotated[Literal[1, 2, 4, 8], BeforeValidator(_as_int)] = 1
    """How many flips and turns of an image its features are averaged over."""
    probe_c: Annotated[tuple[Positive, ...], OneOrMore, Field(min_length=1, max_length=32)] = _PROBE_CS
    """The logistic regression's inverse penalties, among which cross-validation on the training images chooses."""

    # Private, so that nothing that is read from MLflow can fill it.
    _sources: Sources = PrivateAttr(default_factory=dict)

    def with_sources(self, sources: Sources) -> Self:
        """A copy that carries its code's files, and so can run on any worker."""
        copy = self.model_copy()
        copy._sources = {code.file: sources[code.file] for code in self.code.values() if code.file in sources}
        return copy

    @property
    def code(self) -> dict[str, Code]:
        """By setting, the user's code that its method reads."""
        found = {key: Code.parse(getattr(self, key)) for key in CODE_SETTINGS}
        return {key: code for key, code in found.items() if code and key not in self.ignored}

    @property
    def code_identities(self) -> dict[str, str]:
        return {key: code.identity(self._sources) for key, code in self.code.items()}

    def load(self, setting: str) -> Callable[..., Any]:
        return self.code[setting].load(self._sources)

    @property
    def kind(self) -> Method:
        return METHODS[self.method]

    @property
    def ignored(self) -> frozenset[str]:
        """The settings that this recipe's method does not read."""
        return frozenset(Recipe.model_fields) - COMMON_SETTINGS - self.kind.settings

    @property
    def has_equal_priors(self) -> bool:
        asks = {"priors": self.priors == "equal", "balance": self.balance != "none"}
        return self.kind.has_equal_priors or any(asks[name] for name in asks.keys() - self.ignored)

    @property
    def shifts_priors(self) -> bool:
        """Whether the class frequencies are taken out of the head after training."""
        return self.kind.is_fine_tuning and self.priors == "equal" and self.balance == "none"

    @property
    def warp_source(self) -> int | None:
        """The side that random augmentation starts from. For crops it is large enough that none is enlarged."""
        factor = 1 if "augmentation" in self.code else {"random-crop": 2, "random-affine": 1}.get(self.augmentation)
        return factor * self.resolution if factor and self.kind.is_fine_tuning else None

    @property
    def train_views(self) -> int:
        return 8 if self.augmentation == "eight-views" else 1

    @property
    def group_key(self) -> tuple[Any, ...]:
        """Runs with equal keys have the same frozen layers over the same pixels."""
        unread = self.ignored | ({"method"} if self.kind.is_fine_tuning else set())
        return tuple(getattr(self, name) for name in GROUP_SETTINGS if name not in unread)

    @property
    def weights_file(self) -> str | None:
        return None if self.weights in ("pretrained", "random") else self.weights
