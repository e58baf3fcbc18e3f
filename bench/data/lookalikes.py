"""Find pictures that are the same but for size, encoding, flips and quarter turns.

Dermoscopy images all look alike at a glance, a dark blob on skin, so the fingerprint is the fine
structure: cosine coefficients weighted by their frequency. Candidates come from hashing on the
coefficients' signs, which keeps the time about linear in the number of images.
"""

import numpy as np
from scipy.fft import dctn

THRESHOLD = 0.92

_FREQUENCIES = 16
_BANDS = 40
_BAND_BITS = 20
_MOST_PER_BUCKET = 16
_CHUNK = 2**14


def find_lookalikes(queries: np.ndarray, others: np.ndarray) -> list[tuple[int, int, float]]:
    """(query, its most similar other, similarity) where that passes the threshold; thumbnails are (n, 32, 32)."""
    if not len(queries) or not len(others):
        return []
    known, asked = _fingerprints(others), _fingerprints(queries)
    rng = np.random.default_rng(0)
    bands = [rng.choice(_FREQUENCIES**2, _BAND_BITS, replace=False) for _ in range(_BANDS)]
    index = []
    for codes in _codes(known, bands):
        order = np.argsort(codes, kind="stable")
        index.append((codes[order], order))
    best, similarity = np.zeros(len(asked), int), np.zeros(len(asked))
    for view in range(8):
        turned = _turned(asked, view)
        pairs = [_collisions(codes, *band) for codes, band in zip(_codes(turned, bands), index, strict=True)]
        candidates = np.unique(np.concatenate(pairs))
        for start in range(0, len(candidates), _CHUNK):
            query, other = np.divmod(candidates[start : start + _CHUNK], len(known))
            scores = np.einsum("nij,nij->n", turned[query], known[other])
            for hit in np.flatnonzero(scores >= THRESHOLD):
                if scores[hit] > similarity[query[hit]]:
                    best[query[hit]], similarity[query[hit]] = other[hit], scores[hit]
    return [(int(query), int(best[query]), float(similarity[query])) for query in np.flatnonzero(similarity)]


def _fingerprints(thumbnails: np.ndarray) -> np.ndarray:
    weights = np.hypot(*np.ogrid[:_FREQUENCIES, :_FREQUENCIES]).astype(np.float32) ** 2
    prints = np.empty((len(thumbnails), _FREQUENCIES, _FREQUENCIES), np.float32)
    for start in range(0, len(thumbnails), _CHUNK):
        chunk = dctn(thumbnails[start : start + _CHUNK].astype(np.float32), axes=(1, 2), norm="ortho")
        weighted = chunk[:, :_FREQUENCIES, :_FREQUENCIES] * weights
        # The root keeps one strong pattern, such as a dermatoscope's rim, from deciding alone.
        prints[start : start + _CHUNK] = np.sign(weighted) * np.sqrt(np.abs(weighted))
    return prints / np.maximum(np.linalg.norm(prints, axis=(1, 2), keepdims=True), 1)


def _turned(prints: np.ndarray, view: int) -> np.ndarray:
    """A flip negates the odd frequencies along its axis; a transposition swaps the axes."""
    signs = (-1) ** np.arange(_FREQUENCIES)
    flipped = prints * np.outer(signs ** (view & 1), signs ** (view >> 1 & 1)).astype(np.float32)
    return flipped.transpose(0, 2, 1) if view & 4 else flipped


def _codes(prints: np.ndarray, bands: list[np.ndarray]) -> list[np.ndarray]:
    signs = np.ascontiguousarray((prints > 0).reshape(len(prints), -1).T)
    return [np.bitwise_or.reduce([signs[bit].astype(np.int32) << n for n, bit in enumerate(band)]) for band in bands]


def _collisions(codes: np.ndarray, known_codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Pairs in one bucket, each as query × the number of known images + other."""
    starts = np.searchsorted(known_codes, codes)
    counts = np.minimum(np.searchsorted(known_codes, codes, "right") - starts, _MOST_PER_BUCKET)
    query = np.repeat(np.arange(len(codes)), counts)
    offsets = np.arange(len(query)) - np.repeat(np.cumsum(counts) - counts, counts)
    return query * len(order) + order[starts[query] + offsets]
