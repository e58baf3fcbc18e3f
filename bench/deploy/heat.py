"""Heat maps: how strongly a call reacts when each place of a picture fades towards the skin's colour.

The map is the squared product of the gradient and that fading. It needs no layer of a particular shape, so it serves
every network alike. A probe's head, read at its pooled layers as in Grad-CAM, mostly shows the position embeddings.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.data.decoding import Picture, Resize
from bench.data.sources import Source
from bench.deploy.ensemble import Ensemble
from bench.errors import Refused
from bench.results import StoredRun
from bench.training.device import CPU, tuned

FRAME = Resize(448, "frame")
_MOST_MEMBERS = 6  # each costs three of its predictions
_MOST_FADING = 64  # grey levels; the gradient says little about a longer way, as from a lens's black rim
_OUTSKIRTS = 0.9  # of the way from the centre to an edge
_DARKEST_SKIN = 40  # grey levels; a lens's rim is darker
_SMOOTHING = 1 / 42  # of the picture's sides


def explained_runs(model: Model) -> list[Model]:
    """The members that are networks or, of many, a few that are evenly spread."""
    runs = [run for run in _runs(model) if run.first.recipe.kind.network]
    if not runs:
        raise Refused(
            f'"{model.name}" has no heat map, because its method, {model.first.recipe.kind.title}, is not a single '
            "network; name a probe or a fine-tuned run with --model"
        )
    return [runs[at] for at in np.linspace(0, len(runs) - 1, min(len(runs), _MOST_MEMBERS)).round().astype(int)]


def heat_maps(
    predictions: Predictions,
    model: Model,
    weights_of: Callable[[StoredRun], bytes],
    sources: Sequence[Source],
    called: Sequence[int],
    advance: Callable[[str, float], None],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each image's `FRAME`, and the mean of the members' maps over it for the class that it is `called`."""
    runs, weights = explained_runs(model), model.weights
    shares = np.array([weights.get(run.first, 1) for run in runs])
    frames, squares = [], []
    for source in sources:
        picture = Picture(source.read())
        frames.append(picture.resized(FRAME))
        squares.append([picture.resized(Resize(run.first.recipe.resolution, run.first.recipe.fit)) for run in runs])
    maps = [np.zeros(frame.shape[:2]) for frame in frames]
    for position, (run, share) in enumerate(zip(runs, shares / shares.sum(), strict=True)):
        network = Ensemble(predictions, run, weights_of)
        for index, frame in enumerate(frames):
            advance("Drawing heat maps", (position + index / len(frames)) / len(runs))
            maps[index] += share * heat_map(network, squares[index][position], frame, called[index])
    return frames, maps


@tuned(CPU)
def heat_map(network: Ensemble, square: np.ndarray, frame: np.ndarray, called: int) -> np.ndarray:
    """One run's map over the `frame`, from the `square` that it sees. It sums to 1, unless the picture is blank."""
    pixels = torch.tensor(square[None], dtype=torch.float32, requires_grad=True)
    logs = network.fused(pixels)[0].clamp(min=1e-30).log()
    log_odds = logs[called] - torch.cat([logs[:called], logs[called + 1 :]]).logsumexp(0)
    gradient = torch.autograd.grad(log_odds, pixels)[0][0].nan_to_num(0, 0, 0).numpy()
    return spread((gradient * fading(square, frame)).sum(2) ** 2, network.resizes[0], frame)


def fading(square: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Each pixel's way to the skin's colour. Pure black is padding, and stays."""
    return (_skin_colour(frame) - square).clip(-_MOST_FADING, _MOST_FADING) * square.any(2, keepdims=True)


def _skin_colour(frame: np.ndarray) -> np.ndarray:
    """The median of the picture's outskirts, since a lesion may cover most of the rest."""
    down, across = (np.linspace(-1, 1, side) for side in frame.shape[:2])
    is_outer, is_lit = np.hypot(down[:, None], across) > _OUTSKIRTS, frame.max(2) > _DARKEST_SKIN
    return np.median(frame[is_outer & is_lit] if (is_outer & is_lit).any() else frame.reshape(-1, 3), 0)


def spread(values: np.ndarray, resize: Resize, frame: np.ndarray) -> np.ndarray:
    """Values over a square, put where they lie in the frame, smoothed, and scaled to a sum of 1."""
    height, width = frame.shape[:2]
    square = Image.fromarray((values / (values.max() or 1)).astype(np.float32))
    covered = {"squash": (width, height), "crop": (min(width, height),) * 2, "pad": (max(width, height),) * 2}
    square, placed = square.resize(covered[resize.fit], Image.Resampling.BILINEAR), Image.new("F", (width, height))
    placed.paste(square, ((width - square.width) // 2, (height - square.height) // 2))
    deviations = _SMOOTHING * square.height, _SMOOTHING * square.width
    smooth = gaussian_filter(np.asarray(placed), deviations, mode="constant")
    return smooth / (smooth.sum() or 1)


def _runs(model: Model) -> Iterator[Model]:
    if not model.parts:
        yield model
    for part in model.parts:
        yield from _runs(part)
