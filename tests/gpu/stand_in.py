"""A stand-in GPU: the CPU's arithmetic under CUDA's rules, so that every commit runs the CUDA path.

Python sees tensors on "cuda", and torch's C++ sees them on "meta", which needs no driver. Each wraps a CPU tensor
with its values. The stand-in refuses to mix devices, imitates autocast, has a random generator and a memory limit of
its own, fills uninitialised memory with NaN, and counts the times that the host would wait. It knows nothing of speed,
fragmentation, cuDNN's workspaces or CUDA graphs.

    python -m tests.gpu.stand_in CAPABILITY run study.yaml    # any bench command, on a card of that capability
"""

import contextlib
import sys
import warnings
import weakref
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

META, CPU = torch.device("meta"), torch.device("cpu")
# Their results' values or sizes are needed on the host.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "bincount", "_unique2", "repeat_interleave"}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# A card sums these in float32 and rounds the result, which on a CPU is also far quicker than 16 bits.
ACCUMULATING = {"convolution", "convolution_backward", "mm", "addmm", "bmm"}
AUTOCAST_NARROWS = {"conv2d", "linear", "matmul", "bmm", "einsum", "scaled_dot_product_attention"}
AUTOCAST_WIDENS = {"layer_norm", "group_norm", "softmax", "log_softmax", "cross_entropy", "pow", "sum", "exp", "rsqrt"}


def mapped(function, value):
    """Like torch's tree_map, which would take most of the time here."""
    if type(value) in (list, tuple):
        return type(value)([mapped(function, item) for item in value])
    if type(value) is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value)


def tensors_in(value):
    found = []
    mapped(lambda item: isinstance(item, torch.Tensor) and found.append(item), value)
    return found


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_meta = None, False

    @staticmethod
    def __new__(cls, values):
        self = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=META
        )
        self.on_host = values
        return self

    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise AssertionError("a tensor outlived its stand-in GPU")

    @property
    def is_cuda(self):
        return self.device.type == "cuda"

    def __reduce_ex__(self, protocol):
        return self.on_host.__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnGpu({tuple(self.shape)}, {self.dtype})"


class _Frontend(TorchFunctionMode):
    """What happens above autograd: naming the device, and autocast."""

    half = None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__.strip("_")
        args, kwargs = mapped(self._renamed, (args, kwargs or {}))
        if name in ("tensor", "as_tensor") and kwargs.get("device") == META:  # on "meta", torch would drop the values
            return function(*args, **{**kwargs, "device": CPU}).to(META)
        if self.half and (name in AUTOCAST_NARROWS or name in AUTOCAST_WIDENS):
            dtype = self.half if name in AUTOCAST_NARROWS else torch.float32
            args, kwargs = mapped(
                lambda item: item.to(dtype) if isinstance(item, OnGpu) and item.is_floating_point() else item,
                (args, kwargs),
            )
        return function(*args, **kwargs)

    @staticmethod
    def _renamed(item):
        if isinstance(item, torch.device) and item.type == OnGpu.device.type:
            OnGpu.device = item if item.index else OnGpu.device
            return META
        return item


class StandIn(TorchDispatchMode):
    """With `shapes_only`, tensors have no values and read as zero, so that true sizes cost nothing."""

    def __init__(self, gigabytes, shapes_only):
        super().__init__()
        self.limit, self.used, self.peak = int(gigabytes * 1e9), 0, 0
        self.waits = self.times_out_of_memory = 0
        self.generator = torch.Generator().manual_seed(0)
        self.watch = lambda name, args: None
        """Called before each operation, to look at it or to make it fail."""
        self.pinned = weakref.WeakSet()
        self._shapes_only, self._known_shapes, self._allocated = shapes_only, {}, weakref.WeakSet()

    def synchronize(self, device=None):
        self.watch("synchronize", ())
        self.waits += 1

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        tensors, target = tensors_in((args, kwargs)), kwargs.get("device")
        if target != META and not any(isinstance(tensor, OnGpu) for tensor in tensors):
            return operator(*args, **kwargs)
        self.watch(name, args)
        to_host = target == CPU or (name == "copy_" and not isinstance(args[0], OnGpu))
        self._check(name, args, kwargs, [tensor for tensor in tensors if not isinstance(tensor, OnGpu)], to_host)
        inner = mapped(lambda item: item.on_host if isinstance(item, OnGpu) else item, (args, kwargs))
        result = (self._shapes if self._shapes_only else self._values)(operator, name, *inner, to_host)
        if to_host:
            return result
        wrappers = {id(tensor.on_host): tensor for tensor in tensors if isinstance(tensor, OnGpu)}
        wrappers = wrappers if operator._schema.is_mutable else {}
        result = mapped(lambda item: wrappers[id(item)] if id(item) in wrappers else self._wrap(item), result)
        if torch.Tag.inplace_view in operator.tags:
            return return_and_correct_aliasing(operator, args, kwargs, result)
        return result

    def _check(self, name, args, kwargs, on_host, to_host):
        assert not kwargs.get("generator"), f"{name}: a CPU generator for a tensor on the GPU"
        on_host = [tensor for tensor in on_host if tensor.ndim or name in ("copy_", "_to_copy")]
        is_indexing = name in ("index", "index_put_", "_index_put_impl_") and isinstance(args[0], OnGpu)
        if on_host and not is_indexing and name not in ("copy_", "_to_copy"):
            raise AssertionError(f"{name}: tensors on both the CPU and the GPU")
        is_queued = kwargs.get("non_blocking") and all(tensor.untyped_storage() in self.pinned for tensor in on_host)
        is_masking = is_indexing and any(index.dtype == torch.bool for index in tensors_in(args[1]))
        self.waits += bool(name in WAITING or to_host or is_masking or (on_host and not is_queued))

    def _values(self, operator, name, args, kwargs, to_host):
        kwargs = {**kwargs, "device": CPU} if kwargs.get("device") else kwargs
        if torch.Tag.nondeterministic_seeded in operator.tags:
            with torch.random.fork_rng([], device_type="cpu"):
                torch.set_rng_state(self.generator.get_state())
                result = operator(*args, **kwargs)
                self.generator.set_state(torch.get_rng_state())
            return result
        if name in ACCUMULATING and (dtype := args[0].dtype).itemsize == 2:
            assert {tensor.dtype for tensor in tensors_in(args)} == {dtype}, f"{name}: mixed precisions"
            wide = mapped(lambda item: item.float() if isinstance(item, torch.Tensor) else item, args)
            return mapped(lambda item: item if item is None else item.to(dtype), operator(*wide, **kwargs))
        result = operator(*args, **kwargs)
        return result.fill_(torch.nan) if name in UNINITIALISED and result.is_floating_point() else result

    def _shapes(self, operator, name, args, kwargs, to_host):
        if name == "_local_scalar_dense":
            return 0
        if operator.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if name.endswith("_"):
            return args[0] if operator._schema.returns else None
        if to_host:  # NumPy's zeros take no memory until they are written
            dtype = kwargs.get("dtype") or args[0].dtype
            return (
                torch.from_numpy(np.zeros(args[0].numel() * dtype.itemsize, np.uint8)).view(dtype).view(args[0].shape)
            )
        # torch works shapes out in Python, slowly, so each is worked out once.
        if (key := str((operator, mapped(_outline, (args, kwargs))))) not in self._known_shapes:
            args = mapped(lambda item: item.to(META) if isinstance(item, torch.Tensor) else item, args)
            result = operator(*args, **kwargs)
            if name == "convolution" and args[0].is_contiguous(memory_format=torch.channels_last):
                result = result.contiguous(memory_format=torch.channels_last)  # as cuDNN's is
            self._known_shapes[key] = result
        return mapped(
            lambda like: (
                like if like is None else torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=META)
            ),
            self._known_shapes[key],
        )

    def _wrap(self, values):
        if not isinstance(values, torch.Tensor):
            return values
        if (storage := values.untyped_storage()) not in self._allocated:
            if self.used + storage.nbytes() > self.limit:
                self.times_out_of_memory += 1
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {storage.nbytes()} bytes.")
            self._allocated.add(storage)
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())
        return OnGpu(values)

    def _count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)


def _outline(item):
    return (item.shape, item.stride(), item.dtype) if isinstance(item, torch.Tensor) else item


@contextlib.contextmanager
def stand_in(gigabytes=8, capability=(8, 0), shapes_only=False, kind="cuda", count=1):
    """`kind` may also be "mps", which then differs only in its name."""
    gpu, frontend, real_autocast = StandIn(gigabytes, shapes_only), _Frontend(), torch.autocast

    def pin_memory(tensor):
        gpu.pinned.add(tensor.untyped_storage())
        return tensor

    def autocast(device_type, dtype=None, **options):
        if device_type == "cpu":
            return real_autocast(device_type, dtype, **options)
        return mock.patch.object(frontend, "half", dtype)

    both = {
        "device_count": lambda: count,
        "synchronize": gpu.synchronize,
        "empty_cache": lambda: gpu.watch("empty_cache", ()),
        "manual_seed": gpu.generator.manual_seed,
        "get_rng_state": lambda device=None: gpu.generator.get_state(),
        "set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
    }
    cuda = {
        "is_available": lambda: True,
        "init": lambda: None,
        "_lazy_init": lambda: None,
        "is_current_stream_capturing": lambda: False,
        "device": contextlib.nullcontext,
        "manual_seed_all": gpu.generator.manual_seed,
        "get_device_name": lambda device=None: "Stand-in GPU",
        "get_device_capability": lambda device=None: capability,
        "get_per_process_memory_fraction": lambda device=None: 1.0,
        "mem_get_info": lambda device=None: (gpu.limit - gpu.used, gpu.limit),
        "memory_reserved": lambda device=None: gpu.used,
        "memory_allocated": lambda device=None: gpu.used,
        "max_memory_allocated": lambda device=None: gpu.peak,
        "reset_peak_memory_stats": lambda device=None: setattr(gpu, "peak", gpu.used),
    }
    OnGpu.device = torch.device(kind, 0)
    with contextlib.ExitStack() as stack:
        if kind == "cuda":
            stack.enter_context(mock.patch.multiple(torch.cuda, **both, **cuda))
        else:
            stack.enter_context(mock.patch.multiple(torch.mps, **both))
            stack.enter_context(mock.patch("torch.backends.mps.is_available", lambda: True))
            stack.enter_context(mock.patch("torch.cuda.device_count", lambda: 0))
        # Optimisers would ask the real driver whether a graph is being captured.
        stack.enter_context(mock.patch("torch.accelerator.current_accelerator", lambda check_available=False: None))
        stack.enter_context(mock.patch("torch.autocast", autocast))
        stack.enter_context(mock.patch("bench.training.graphs._has_graphs", lambda device: False))
        stack.enter_context(mock.patch.object(torch.Tensor, "pin_memory", pin_memory))
        # Otherwise Module.to swaps a parameter's memory, and leaves the wrapper with its old values.
        stack.enter_context(mock.patch("torch.__future__._overwrite_module_params_on_conversion", True))
        stack.enter_context(frontend)
        yield stack.enter_context(gpu)


class RealGpu:
    """The stand-in's counters, read from a card."""

    def __init__(self, warned):
        self._warned = warned

    @property
    def waits(self):
        return sum("synchronizing CUDA operation" in str(warning.message) for warning in self._warned)


@contextlib.contextmanager
def any_gpu():
    """The real one where there is one."""
    if not torch.cuda.is_available():
        with stand_in() as gpu:
            yield gpu
        return
    with warnings.catch_warnings(record=True, action="always") as warned:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield RealGpu(warned)
        finally:
            torch.cuda.set_sync_debug_mode("default")


if __name__ == "__main__":
    from bench.cli import main

    with stand_in(capability=tuple(map(int, sys.argv.pop(1).split(".")))):
        main()
