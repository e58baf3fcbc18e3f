"""Decode every image once, in parallel, and serve per-resolution arrays from the cache."""

import itertools
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import NamedTuple

import numpy as np

from bench.data.cache import Cache
from bench.data.decoding import Picture, Resize
from bench.data.masks import is_mask
from bench.data.sources import Source, is_absent
from bench.errors import Refused, listing
from bench.machine import cache_folder, cores, reusing_memory
from bench.text import content_digest, counted

_MOST_THREADS = 8  # each may hold a 120-megapixel image
_MOST_ARRAY_BYTES = 2**28
_FACTS = struct.Struct("32s32sIIf?")

Advance = Callable[[int, int], None]


class Facts(NamedTuple):
    content: str
    """A hash of the file's bytes, which is the same on every machine."""
    pixels: str
    width: int
    height: int
    decode_seconds: float
    is_mask: bool


class Derived(NamedTuple):
    """Something that is made from a decoded image, and cached by its content."""

    name: str
    make: Callable[[Picture], bytes]


def inspect_images(
    sources: Sequence[Source],
    resizes: Sequence[Resize] = (),
    advance: Advance = lambda done, total: None,
    also: Sequence[Derived] = (),
) -> list[Facts]:
    """Learn what each image is, or refuse with every one that cannot be read."""
    outcomes = inspect_each(sources, resizes, advance, also)
    if problems := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        message = listing(f"{counted(len(problems), 'image')} cannot be read; mend or remove:", problems)
        if absent := sum(map(is_absent, sources)):
            rows = f"{counted(absent, 'row')} whose image is missing"
            message += f"\nTo go on without the {rows}, write this beside data.path:\n  on_missing: drop"
        raise Refused(message)
    return [facts for facts in outcomes if isinstance(facts, Facts)]


def inspect_each(
    sources: Sequence[Source], resizes: Sequence[Resize], advance: Advance, also: Sequence[Derived] = ()
) -> list[Facts | str]:
    """Each image's facts, or its name and why it cannot be read. One that is decoded is cached at every size."""
    cache = Cache()

    def inspect(source: Source) -> Facts | str:
        try:
            return _inspect(cache, source, resizes, also)
        except Refused as refusal:
            return f"{source}: {refusal}"
        except OSError as error:
            return f"{source}: {error.strerror}"

    known: list[Facts | str | None] = [_recall(cache, source) for source in sources]
    new = [index for index, facts in enumerate(known) if facts is None]
    for done, outcome in enumerate(_in_parallel(inspect, [sources[index] for index in new])):
        known[new[done]] = outcome
        advance(done + 1, len(new))
    cache.trim()
    return [outcome for outcome in known if outcome is not None]


def contents_of(sources: Sequence[Source]) -> list[str]:
    """Each file's `Facts.content` without decoding it, or "" if it cannot be read."""
    cache = Cache()

    def content_of(source: Source) -> str:
        if facts := _recall(cache, source):
            return facts.content
        try:
            if not (content := cache.get(key := f"content|{source.stamp()}")):
                cache.put(key, content := content_digest(source.read()).encode())
        except (Refused, OSError):
            return ""
        return content.decode()

    return [content_of(source) for source in sources]


def load_pixels(
    sources: Sequence[Source], contents: Sequence[str], resize: Resize, also: Sequence[Resize] = ()
) -> np.ndarray:
    """(image, height, width, 3) uint8, mapped from a temporary file when large. Frames come end to end.

    An image that is not in the cache is decoded, and cached at the sizes in `also` too.
    """
    cache = Cache()
    images = load_derived(cache, sources, contents, *map(_resized, dict.fromkeys([resize, *also])))
    if 3 * len(sources) * resize.resolution**2 <= _MOST_ARRAY_BYTES:
        pixels = np.frombuffer(bytearray().join(images), np.uint8)
    else:
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            file.writelines(images)
            file.flush()
            pixels = np.memmap(file, np.uint8, "r+")
    cache.trim()
    return pixels if resize.fit == "frame" else pixels.reshape(-1, resize.resolution, resize.resolution, 3)


def load_derived(
    cache: Cache, sources: Sequence[Source], contents: Sequence[str], wanted: Derived, *also: Derived
) -> Iterator[bytes]:
    def load(index: int) -> bytes:
        if cached := cache.get(f"{wanted.name}|{contents[index]}"):
            return cached
        try:
            content = sources[index].read()
        except OSError as error:
            raise Refused(f"{sources[index]}: {error.strerror}") from None
        if content_digest(content) != contents[index]:
            raise Refused(f"{sources[index]} changed while the study ran; run it again")
        return _derive(cache, Picture(content), contents[index], [wanted, *also])[0]

    indices = range(len(sources))
    return _in_parallel(load, indices) if len(sources) > 2 else map(load, indices)  # a pair is not worth a pool


def _recall(cache: Cache, source: Source) -> Facts | None:
    try:
        packed = cache.get(f"file|{source.stamp()}")
    except (Refused, OSError):
        return None
    return _unpack(packed) if packed else None


def _inspect(cache: Cache, source: Source, resizes: Sequence[Resize], also: Sequence[Derived]) -> Facts:
    started = perf_counter()
    stamp, content = source.stamp(), source.read()
    content_hash = content_digest(content)
    packed = cache.get(f"image|{content_hash}")
    if packed is None:
        picture = Picture(content)
        _derive(cache, picture, content_hash, [_resized(resize) for resize in set(resizes)])
        hashes = content_hash.encode(), content_digest(picture.identity()).encode()
        seconds = perf_counter() - started
        packed = _FACTS.pack(*hashes, picture.width, picture.height, seconds, is_mask(picture.sample()))
        _derive(cache, picture, content_hash, also)
        cache.put(f"image|{content_hash}", packed)
    cache.put(f"file|{stamp}", packed)
    return _unpack(packed)


def _unpack(packed: bytes) -> Facts:
    content, pixels, *rest = _FACTS.unpack(packed)
    return Facts(content.decode(), pixels.decode(), *rest)


def _derive(cache: Cache, picture: Picture, content: str, wanted: Sequence[Derived]) -> list[bytes]:
    made = [each.make(picture) for each in wanted]
    for each, result in zip(wanted, made, strict=True):
        cache.put(f"{each.name}|{content}", result)
    return made


def _resized(resize: Resize) -> Derived:
    return Derived(f"square|{resize.resolution}|{resize.fit}", lambda picture: picture.resized(resize).tobytes())


def _in_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order. Work is queued a slice at a time, which bounds memory and lets Ctrl-C through."""
    threads = min(cores(), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    try:
        with reusing_memory():
            for batch in itertools.batched(items, 32 * threads):
                yield from pool.map(function, batch)
    finally:
        pool.shutdown(cancel_futures=True)
