"""Each method is one record here, and a `Runner` under `training/methods/`."""

from dataclasses import dataclass

COMMON_SETTINGS = frozenset({"preset", "method", "architecture", "weights", "colour_constancy"})
_FINE_TUNING = frozenset(
    {
        *("resolution", "fit", "freeze", "head_units", "head_std", "dropout", "head_epochs", "head_optimiser"),
        *("head_learning_rate", "head_lr_factor", "optimiser", "learning_rate", "momentum", "weight_decay"),
        *("label_smoothing", "epochs", "schedule", "lr_drops", "batch_size", "augmentation", "test_views"),
        *("loss", "balance", "priors", "precision"),
    }
)
_FISHER = frozenset({"fisher_layer", "fisher_frame", "fisher_scales", "fisher_components", "fisher_images", "svm_c"})
_FISHER_RUNNER = "bench.training.methods.fisher.model:FisherVectors"
_FISHER_TEXT = (
    "Local descriptors came from {network}, over whole frames of at most {fisher_frame} px scaled by {fisher_scales}. "
    "They were encoded as improved Fisher vectors with {fisher_components} diagonal Gaussians, fitted on at most "
    "{fisher_images} training images, and classified by class-balanced linear SVMs (C = {svm_c}), calibrated to equal "
    "class priors on "
)
_PROBE_TEXT = (
    "The frozen {network} saw images {fit} to {resolution}, with {colour_constancy} colour constancy and "
    "{probe_views}. Its layers at {probe_depths} of its "
    "depth were each pooled by mean, standard deviation, maximum and central mean, beside any class token. These "
    "features were standardised and classified by logistic regression{priors}. Its penalty was {probe_c}."
)


@dataclass(frozen=True)
class Method:
    title: str
    runner: str
    """MODULE:CLASS of its `Runner`, which is imported only for training, since it needs torch."""
    settings: frozenset[str]
    """The recipe settings that it reads, beside the common ones."""
    description: str = ""
    """For the report's methods paragraph, with `{network}` or a setting's name in braces."""
    revision: int = 1
    """Raise it when a fix changes the method's results, so that no stale run is reused."""
    is_fine_tuning: bool = False
    """Whether the result is a network that the loop trained."""
    network: str | None = None
    """For export, MODULE:NAME of what builds its `frozen` layers and its `trainable` ones from a recipe."""
    sees_frames: bool = False
    """Whether it takes whole images at `fisher_frame`, and not squares at `resolution`."""
    has_equal_priors: bool = False
    """Whether its probabilities always take the classes to be equally common."""
    calibrated_on: str | None = None
    """The split whose labels calibrate it."""
    depends_on_seed: bool = True
    """False where another seed would give the same model."""
    scores_out_of_fold: bool = False
    """Whether it can score its own training images by cross-validation, where there are no validation images."""
    parent: str | None = None
    """The method whose trained network it starts from."""


METHODS = {
    "finetune": Method(
        "Fine-tuning",
        "bench.training.methods.finetune:FineTuning",
        _FINE_TUNING,
        is_fine_tuning=True,
        network="bench.training.network:checked_network",
    ),
    "probe": Method(
        "Probe",
        "bench.training.methods.probe.model:Probe",
        frozenset({"resolution", "fit", "priors", "precision", "probe_depths", "probe_views", "probe_c"}),
        _PROBE_TEXT,
        network="bench.training.methods.probe.features:ProbeNetwork",
        calibrated_on="train",
        depends_on_seed=False,
        scores_out_of_fold=True,
    ),
    "fisher": Method(
        "Fisher vectors",
        _FISHER_RUNNER,
        _FISHER,
        _FISHER_TEXT + "out-of-fold training scores (pretrained features).",
        sees_frames=True,
        has_equal_priors=True,
        calibrated_on="train",
    ),
    "finetune-fisher": Method(
        "Fine-tuned Fisher vectors",
        _FISHER_RUNNER,
        _FINE_TUNING | _FISHER,
        _FISHER_TEXT + "validation scores (fine-tuned features).",
        sees_frames=True,
        has_equal_priors=True,
        calibrated_on="validation",
        parent="finetune",
    ),
}
