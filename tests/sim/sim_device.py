"""`sim`, a second torch device in Python, with asynchronous, sticky and out-of-memory errors.

torch loads it on import where this folder is on PYTHONPATH. Registering changes torch permanently,
so it belongs in processes of its own.
"""

import atexit
import fcntl
import functools
import os
import time
from pathlib import Path

import sim_streams
import torch
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
_COPIES = (aten.copy_.default, aten._to_copy.default, aten.index.Tensor, aten.index_put_.default)
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Driver(sim_streams.Streams):
    """What `torch.sim` is."""

    def __init__(self):
        super().__init__()
        self.owner = self.pending_error = self.sticky_error = self.lock_file = None
        self.default_generators = [torch.Generator()]

    def device_count(self):
        return len(os.environ.get("SIM_VISIBLE_DEVICES", "0").split(","))

    def is_available(self):
        return True

    def is_initialized(self):
        return self.owner is not None

    def current_device(self):
        return 0

    def _is_in_bad_fork(self):
        return self.owner not in (None, os.getpid())

    def manual_seed_all(self, seed):
        self.default_generators[0].manual_seed(seed)

    def empty_cache(self):
        pass

    def get_device_name(self, device):
        self.use()
        return "Simulator"

    def set_device(self, device):
        """With SIM_ONE_CONTEXT, the name of a file, there is memory for one process at a time."""
        if name := os.environ.get("SIM_ONE_CONTEXT"):
            self.lock_file = Path(name).open("w")  # noqa: SIM115
            try:
                fcntl.flock(self.lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                raise RuntimeError("SIM error: out of memory") from None

    def use(self):
        if self._is_in_bad_fork():
            raise RuntimeError("Cannot re-initialize SIM in forked subprocess")
        self.owner = os.getpid()
        if self.sticky_error:
            raise RuntimeError(self.sticky_error)

    def synchronize(self):
        self.use()
        self.finish_all()
        self.raise_pending()

    def raise_pending(self):
        if self.pending_error:
            (message, is_sticky), self.pending_error = self.pending_error, None
            self.sticky_error = message if is_sticky else None
            raise RuntimeError(message)

    def fail_later(self, message, is_sticky):
        self.pending_error = f"SIM error: {message}", is_sticky


driver = Driver()


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if host.numel() * host.itemsize > float(os.environ.get("SIM_MEMORY", "inf")):
            raise torch.OutOfMemoryError("SIM has too little memory.")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device="sim:0"
        )
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"sim({self.host!r})"

    def untyped_storage(self):
        return self.host.untyped_storage()

    def data_ptr(self):
        return self.host.data_ptr()

    def set_(self, *view):
        self.data = SimTensor(self.host.set_(*view))
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _on_host(func, args, kwargs or {})


def _on_host(func, args, kwargs):
    driver.use()
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if func not in _COPIES and any(not isinstance(t, SimTensor) and t.dim() for t in tensors):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found sim:0 and cpu!"
        )
    stays = torch.device(kwargs.get("device") or "sim").type == "sim"
    stream, on_host = driver.current_stream(), [t for t in tensors if not isinstance(t, SimTensor)]
    waits = not stays or (func in _COPIES and on_host) or _NEEDS_VALUES & {*func.tags}
    if waits and not (func is aten.index.Tensor and not on_host and not _has_mask(tensors[1:])):
        stream.synchronize()
    if not stays:
        driver.raise_pending()
    kwargs = kwargs | ({"device": "cpu"} if kwargs.get("device") else {})
    args, kwargs = tree_map(lambda x: x.host if isinstance(x, SimTensor) else x, (args, kwargs))
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    kernel = functools.partial(_with_own_generator, func) if is_random else func
    if stream.is_idle or func.is_view:
        result = kernel(*args, **kwargs)
    elif "empty" in func.__name__:
        # A stream has memory of its own, which holds no result of a call on another.
        result = kernel(*args, **kwargs).zero_()
    else:
        result = _queued(stream, func, kernel, args, kwargs)
    given = {id(getattr(tensor, "host", tensor)): tensor for tensor in tensors}

    def wrap(leaf):
        if not isinstance(leaf, torch.Tensor) or not stays:
            return leaf
        return given[id(leaf)] if id(leaf) in given else SimTensor(leaf)

    return tree_map(wrap, result)


def _has_mask(indices):
    return any(index.dtype == torch.bool for index in indices)


def _queued(stream, func, kernel, args, kwargs):
    """Until the stream gets to it, the results hold what the inputs of this moment would give."""
    given = dict(zip((a.name for a in func._schema.arguments), args)) | kwargs
    names = [a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
    copies = {id(t): t.clone() for name in names for t in tree_leaves(given.get(name, []))}
    early_args, early_kwargs = tree_map(lambda x: copies.get(id(x), x), (args, kwargs))
    (generator,) = driver.default_generators
    state = generator.get_state()
    result = kernel(*early_args, **early_kwargs)
    generator.set_state(state)
    originals = {id(copies[id(t)]): t for t in tree_leaves((args, kwargs)) if id(t) in copies}
    result = tree_map(lambda x: originals.get(id(x), x), result)

    def run():
        with torch.inference_mode():
            for early, late in zip(tree_leaves(result), tree_leaves(kernel(*args, **kwargs))):
                if isinstance(early, torch.Tensor) and early is not late:
                    early.copy_(late)

    stream.launch(run)
    if torch._C._current_autograd_node():
        # The caller of a backward waits for the streams that it used.
        torch.autograd.Variable._execution_engine.queue_callback(stream.synchronize)
    return result


def _with_own_generator(func, *args, **kwargs):
    """The device has a generator of its own."""
    (own,) = driver.default_generators
    with torch.random.fork_rng(devices=[], device_type="sim"):
        torch.set_rng_state(own.get_state())
        result = func(*args, **kwargs)
        own.set_state(torch.get_rng_state())
    return result


def _register_factories():
    def factory(func):
        return lambda *args, **kwargs: _on_host(func, args, kwargs | {"device": "sim"})

    for name in ("empty.memory_format", "empty_strided", "arange", "arange.start_step"):
        packet, _, overload = name.partition(".")
        func = getattr(getattr(aten, packet), overload or "default")
        driver.library.impl(name, factory(func), "PrivateUse1")

    def copy_from(source, to, non_blocking=False):
        return _on_host(aten.copy_.default, (to, source), {})

    driver.library.impl("_copy_from", copy_from, "PrivateUse1")


def register():
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    from opfuzz._execute.backends import BACKENDS, Backend

    _setup_privateuseone_for_python_backend("sim", driver)
    driver.library = torch.library.Library("aten", "IMPL")
    _register_factories()
    # All that opfuzz needs to know of a new kind of device.
    BACKENDS["sim"] = Backend("sim", "SIM_VISIBLE_DEVICES")
    # Autograd's device thread aborts if it still frees Python objects when the interpreter ends.
    atexit.register(time.sleep, 0.2)
