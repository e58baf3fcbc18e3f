"""The peer: the main paper's recipe as a competent researcher would write it, with Lightning, Optuna and MLflow.

    python -m perf.peer GRID_JSON

It imports nothing of lesionbench. Images are resized once into memory; the early layers are frozen and run
without gradients; channels-last and fused optimisers are on. The grid names the precision.
"""

import json
import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import lightning
import numpy as np
import optuna
import timm
import torch
from lightning.pytorch.loggers import MLFlowLogger
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

FROZEN_LAYERS = {"resnet18": 6, "resnet50": 7, "densenet121": 10}
ON_GPU = torch.cuda.is_available()


@cache
def load(folder: Path, size: int) -> tuple[Tensor, Tensor]:
    def read(path: Path) -> np.ndarray:
        image = np.asarray(Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BICUBIC), np.float32)
        means = image.mean((0, 1))
        return np.clip(image * means.mean() / means, 0, 255).astype(np.uint8)

    paths = sorted(folder.glob("*/*.jpg"))
    with ThreadPoolExecutor() as pool:
        images = torch.from_numpy(np.stack(list(pool.map(read, paths))))
    return images, torch.from_numpy(np.unique([path.parent.name for path in paths], return_inverse=True)[1])


class EightViews(Dataset):
    def __init__(self, folder: Path, size: int) -> None:
        self.images, self.labels = load(folder, size)

    def __len__(self) -> int:
        return 8 * len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = self.images[index // 8].rot90(index % 4)
        return image.flip(1) if index % 8 > 3 else image, self.labels[index // 8]


class RandomViews(EightViews):
    """One random view of each image per epoch, by torchvision's transforms on bytes."""

    def __init__(self, folder: Path, size: int, augmentation: str) -> None:
        # Like lesionbench, it crops from an image that is large enough for no crop to be enlarged.
        super().__init__(folder, 2 * size if augmentation == "random-crop" else size)
        bilinear = v2.InterpolationMode.BILINEAR
        self.transform = {
            "random-crop": v2.RandomResizedCrop(size, (0.25, 1), interpolation=bilinear),
            "random-affine": v2.Compose(
                [v2.RandomHorizontalFlip(), v2.RandomAffine(180, scale=(0.8, 1.2), shear=11, interpolation=bilinear)]
            ),
        }[augmentation]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.transform(self.images[index].permute(2, 0, 1)).permute(1, 2, 0), self.labels[index]


class Classifier(lightning.LightningModule):
    def __init__(self, architecture: str, optimiser: str, grid: dict) -> None:
        super().__init__()
        self.optimiser, self.step_starts = optimiser, []
        net = timm.create_model(architecture, pretrained=grid["weights"] == "pretrained", num_classes=0)
        layers = list(net.features) if "densenet" in architecture else list(net.children())[:8]
        frozen = 0 if grid["freeze"] == "none" else FROZEN_LAYERS[architecture.partition(".")[0]]
        self.frozen = nn.Sequential(*layers[:frozen]).requires_grad_(False).eval()
        self.trunk = nn.Sequential(*layers[frozen:], net.global_pool)
        self.head = nn.Sequential(nn.Linear(net.num_features, 64), nn.ReLU(), nn.Linear(64, 3))
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(net.pretrained_cfg[name]).view(1, 3, 1, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            features = self.frozen((images.permute(0, 3, 1, 2) - self.mean) / self.std)
        return self.head(self.trunk(features))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        self.step_starts.append(time.perf_counter())
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch[1]))
        return loss

    def predict_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self(batch[0]).float().softmax(1)

    def configure_optimizers(self) -> tuple[list, list]:
        rate = 1e-3 if self.optimiser == "sgdm" else 1e-4
        groups = [{"params": self.trunk.parameters()}, {"params": self.head.parameters(), "lr": 10 * rate}]
        kind, options = {
            "sgdm": (torch.optim.SGD, {"momentum": 0.9, "fused": True}),
            "rmsprop": (torch.optim.RMSprop, {"alpha": 0.9, "foreach": True}),
            "adam": (torch.optim.Adam, {"fused": True}),
        }[self.optimiser]
        optimiser = kind(groups, lr=rate, weight_decay=1e-4, **options)
        return [optimiser], [torch.optim.lr_scheduler.MultiStepLR(optimiser, [5, 10])]


def score(trainer: lightning.Trainer, model: Classifier, test: DataLoader, logger: MLFlowLogger) -> float:
    probabilities = torch.cat(trainer.predict(model, test)).view(-1, 8, 3).mean(1).numpy()
    auc = float(np.mean([roc_auc_score(test.dataset.labels == k, probabilities[:, k]) for k in range(3)]))
    logger.log_metrics({"test_auc": auc})
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/probabilities.csv", probabilities, delimiter=",")
        torch.save([model.trunk.state_dict(), model.head.state_dict()], f"{folder}/weights.pt")
        logger.experiment.log_artifacts(logger.run_id, folder)
    return auc


def objective(trial: optuna.Trial, grid: dict) -> float:
    started = time.perf_counter()
    cell = {axis: trial.suggest_categorical(axis, values) for axis, values in grid["sweep"].items()}
    test = EightViews(Path(grid["path"], "test"), cell["resolution"])
    if grid["augmentation"] == "eight-views":
        train = EightViews(Path(grid["path"], "train"), cell["resolution"])
    else:
        train = RandomViews(Path(grid["path"], "train"), cell["resolution"], grid["augmentation"])
    loading = {"batch_size": 32, "num_workers": 8 * ON_GPU, "pin_memory": ON_GPU, "persistent_workers": ON_GPU}
    model, logger = (
        Classifier(cell["architecture"], cell["optimiser"], grid),
        MLFlowLogger("peer", None, "sqlite:///peer.db"),
    )
    logger.log_hyperparams(cell)
    trainer = lightning.Trainer(
        max_epochs=grid["epochs"],
        max_steps=grid["steps"],
        precision=grid["precision"],
        benchmark=True,
        devices=1,
        logger=logger,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(train, shuffle=True, **loading))
    auc = score(trainer, model, DataLoader(test, **loading), logger) if grid.get("scores", True) else 0.0
    steps = np.diff(model.step_starts)
    timing = {
        "seconds": time.perf_counter() - started,
        "steps": trainer.global_step,
        # A GPU's loader delivers in bursts, and has its first batches ready, so a median would miss its waits.
        "step_seconds": statistics.fmean(steps[len(steps) // 3 :]) if ON_GPU else statistics.median(steps[2:]),
    }
    print(json.dumps({**cell, **timing}), flush=True)
    return auc


if __name__ == "__main__":
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    settings = json.loads(sys.argv[1])
    sweep = optuna.create_study(direction="maximize", sampler=optuna.samplers.GridSampler(settings["sweep"], seed=0))
    sweep.optimize(lambda trial: objective(trial, settings))
