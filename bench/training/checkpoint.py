"""All that a run needs to go on after an epoch as if it had never stopped."""

import io
from typing import Any

import torch
from torch import nn

from bench.training.device import Clock


class Checkpointer:
    def __init__(self, model: nn.Module, clock: Clock, checkpoint: bytes | None) -> None:
        self._model, self._clock, self._earlier_stages = model, clock, 0
        self._saved: dict[str, Any] = {}
        self._generators: dict[str, Any] = {clock.device.type: getattr(torch, clock.device.type), "cpu": torch}
        self.epochs = 0
        if checkpoint:
            self._saved = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
            model.load_state_dict(self._saved.pop("model"))
            self.epochs, clock.seconds = self._saved["epochs"], self._saved["seconds"]
            for kind, state in self._saved["dropout"].items():
                if kind in self._generators:
                    self._generators[kind].set_rng_state(state)

    def enter_stage(
        self, epochs: int, optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler, order: torch.Generator
    ) -> int:
        """Follow a stage's state from here on. Returns how many of its epochs are done already."""
        self._optimiser, self._scaler, self._order = optimiser, scaler, order
        done = self.epochs - self._earlier_stages
        self._earlier_stages += epochs
        if 0 < done < epochs:
            optimiser.load_state_dict(self._saved.pop("optimiser"))
            # Fused optimisers assume a parameter's own layout, and the run may have begun on a device with another.
            for parameter, state in optimiser.state.items():
                for name, value in state.items():
                    if value.ndim and value.stride() != parameter.stride():
                        state[name] = torch.empty_like(parameter).copy_(value)
            order.set_state(self._saved["order"])
            if self._saved["scaler"]:  # there is none if the run began on a device that needs none
                scaler.load_state_dict(self._saved["scaler"])
        return min(done, epochs)

    def dump(self) -> bytes:
        state = {
            "epochs": self.epochs,
            "seconds": self._clock.seconds,
            "model": self._model.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "scaler": self._scaler.state_dict(),
            "order": self._order.get_state(),
            "dropout": {kind: module.get_rng_state() for kind, module in self._generators.items()},
        }
        torch.save(state, buffer := io.BytesIO())
        return buffer.getvalue()
