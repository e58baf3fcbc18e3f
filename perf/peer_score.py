"""The peer's way to a good score: the usual linear probe, then fine-tuning for the rest of its budget.

    python -m perf.peer_score SETTINGS_JSON

It imports nothing of lesionbench. Each line that it prints is a score, with the seconds that a script would take which
went straight there: start-up, that trial's training so far, and one scoring of the held-out images.
"""

import json
import logging
import math
import sys
import time
import warnings
from pathlib import Path

import lightning
import optuna
import psutil
import timm
import torch
from lightning.pytorch.loggers import MLFlowLogger
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.utils.data import DataLoader

from perf.peer import ON_GPU, EightViews, load

FROZEN_BLOCKS = 9
SCORED_CLASSES = (0, 2)  # melanoma and seborrheic keratosis
SCORED_AT = (0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1.0)
DEVICE = "cuda" if ON_GPU else "cpu"


class Transformer(lightning.LightningModule):
    """The last quarter is trained, by the recipe `modern`, with a cosine schedule that ends with the budget."""

    def __init__(self, settings: dict) -> None:
        super().__init__()
        self.net = timm.create_model(settings["architecture"], True, img_size=settings["resolution"], num_classes=3)
        self.net.requires_grad_(False)
        for part in (self.net.blocks[FROZEN_BLOCKS:], self.net.norm, self.net.head):
            part.requires_grad_(True)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.net.pretrained_cfg[name]).view(1, 3, 1, 1))
        self.progress = 0.0

    @torch.no_grad()
    def frozen(self, images: Tensor) -> Tensor:
        patches = self.net.patch_embed((images.permute(0, 3, 1, 2) - self.mean) / self.std)
        return self.net.blocks[:FROZEN_BLOCKS](self.net._pos_embed(patches))

    def class_token(self, tokens: Tensor) -> Tensor:
        return self.net.norm(self.net.blocks[FROZEN_BLOCKS:](tokens))[:, 0]

    def forward(self, tokens: Tensor) -> Tensor:
        return self.net.head(self.class_token(tokens))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = nn.functional.cross_entropy(self(self.frozen(batch[0])), batch[1])
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self) -> dict:
        trunk = [*self.net.blocks[FROZEN_BLOCKS:].parameters(), *self.net.norm.parameters()]
        groups = [{"params": trunk}, {"params": self.net.head.parameters(), "lr": 2e-3}]
        optimiser = torch.optim.AdamW(groups, lr=2e-4, weight_decay=0.05, fused=True)

        def factor(_: int) -> float:
            return min(10 * self.progress, (1 + math.cos(math.pi * max(self.progress - 0.1, 0) / 0.9)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Trial(lightning.Callback):
    def __init__(self, settings: dict, start_up: float) -> None:
        self.settings, self.started, self.auc = settings, time.perf_counter() - start_up, 0.0
        self.model, self.logger = Transformer(settings).to(DEVICE), MLFlowLogger("peer", None, "sqlite:///peer.db")
        self.train, self.test = (EightViews(Path("images", name), settings["resolution"]) for name in ("train", "test"))

    def apply(self, function: object, inputs: Tensor) -> Tensor:
        dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(self.settings["precision"])
        with torch.no_grad(), torch.autocast(DEVICE, dtype, enabled=bool(dtype)):
            return torch.cat([function(batch.to(DEVICE)).float().cpu() for batch in inputs.split(32)])

    def record(self, name: str, probabilities: Tensor) -> None:
        self.auc = sum(roc_auc_score(self.test.labels == k, probabilities[:, k]) for k in SCORED_CLASSES) / 2
        self.logger.log_metrics({"auc": self.auc})
        print(json.dumps({"name": name, "seconds": time.perf_counter() - self.started, "auc": self.auc}), flush=True)

    def probe(self) -> None:
        train, test = (
            self.apply(lambda batch: self.model.class_token(self.model.frozen(batch)), part.images).numpy()
            for part in (self.train, self.test)
        )
        regression = LogisticRegressionCV(Cs=[1e-3, 3e-3, 1e-2, 3e-2, 0.1], scoring="neg_log_loss")
        classifier = make_pipeline(StandardScaler(), regression).fit(train, self.train.labels)
        self.record("linear probe on the last layer", classifier.predict_proba(test))

    def fine_tune(self, seconds: float) -> None:
        self.test_tokens, self.marks = self.apply(self.model.frozen, self.test.images), list(SCORED_AT)
        self.begun = time.perf_counter() - self.started
        self.budget = max(seconds - self.begun, 1)
        off = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = lightning.Trainer(
            max_epochs=-1, precision=self.settings["precision"], devices=1, logger=self.logger, callbacks=[self], **off
        )
        trainer.fit(self.model, DataLoader(self.train, 32, shuffle=True, pin_memory=ON_GPU))

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: object) -> None:
        now = time.perf_counter()
        self.model.progress = (now - self.started - self.begun) / self.budget
        if self.model.progress >= self.marks[0]:
            passes = 32 * trainer.global_step / len(self.train.images)
            self.record(f"fine-tuning, {passes:.1f} passes", self.apply(self.model, self.test_tokens).softmax(1))
            self.started += time.perf_counter() - now  # later points do not pay for this scoring
            self.marks.pop(0)
            trainer.should_stop = not self.marks


if __name__ == "__main__":
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    lightning.seed_everything(0)
    given = json.loads(sys.argv[1])
    for split in ("train", "test"):
        load(Path("images", split), given["resolution"])
    MLFlowLogger("peer", None, "sqlite:///peer.db").experiment  # noqa: B018 (this makes the store)
    sweep, process = optuna.create_study(direction="maximize"), psutil.Process()
    ready = time.time() - process.create_time()

    def objective(trial: optuna.Trial) -> float:
        remaining, work = given["budget"] + ready - (time.time() - process.create_time()), Trial(given, ready)
        work.fine_tune(remaining) if trial.number else work.probe()
        return work.auc

    sweep.optimize(objective, n_trials=2)
