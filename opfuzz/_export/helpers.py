"""The imports and functions that an exported script may need. It gets only those that it uses."""

import inspect

from opfuzz._core.fills import filled

IMPORTS = {
    **{name: f"import {name}" for name in ("base64", "faulthandler", "importlib", "os", "random")},
    **{name: f"import {name}" for name in ("mmap", "resource", "sys", "zlib")},
    "inf": "from math import inf",
    "nan": "from math import nan",
    "Path": "from pathlib import Path",
    "np": "import numpy as np",
    "torch": "import torch",
    "opfuzz": "import opfuzz",
    "forward_ad": "from torch.autograd import forward_ad",
    "tree_leaves": "from torch.utils._pytree import tree_leaves",
    "tree_map_only": "from torch.utils._pytree import tree_map_only",
}

FUNCTIONS = {
    "unpack": """
def unpack(text):
    return torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=torch.uint8)
""",
    "filled": "\n" + inspect.getsource(filled),
    "patched": """
def patched(values, indices, part):
    each = [torch.tensor(own or range(size)) for own, size in zip(indices, values.shape)]
    values[torch.meshgrid(*each, indexing="ij")] = part
    return values
""",
    "strided": """
def strided(values, strides, offset):
    size = offset + 1 + sum(max(n - 1, 0) * s for n, s in zip(values.shape, strides))
    view = values.new_zeros(size).as_strided(values.shape, strides, offset)
    once = tuple(slice(None) if stride else slice(0, 1) for stride in strides)
    view[once] = values[once]
    return view
""",
    "sparse": '''
def sparse(values, strides, offset):
    """The values in a layout that spans gigabytes, of which only their own pages are touched."""
    size = 1 + sum((n - 1) * s for n, s in zip(values.shape, strides))
    if values.is_cpu:
        # 0x4000 is MAP_NORESERVE. The 2^31 elements in front catch an offset that wraps.
        pages = mmap.mmap(-1, (2**31 + size) * values.itemsize, mmap.MAP_PRIVATE | 0x4000)
        memory = torch.frombuffer(pages, dtype=values.dtype, offset=2**31 * values.itemsize)
    else:
        memory = values.new_empty(size)
    return memory.as_strided(values.shape, strides).copy_(values)
''',
    "guarded": '''
def guarded(values, strides, offset):
    """The values in this layout, with the byte POISON before, between and after them."""
    size = offset + 1 + sum(max(n - 1, 0) * s for n, s in zip(values.shape, strides))
    size *= values.itemsize
    storage = values.new_full([size + 8192], POISON, dtype=torch.uint8).untyped_storage()
    view = values.new_empty(0).set_(storage[4096 : 4096 + size], offset, values.shape, strides)
    once = tuple(slice(None) if stride else slice(0, 1) for stride in strides)
    view[once] = values[once]
    view.memory = values.new_empty(0, dtype=torch.uint8).set_(storage)
    return view
''',
    "poison_allocations": '''
def poison_allocations():
    """Fills what the op allocates, and 4096 bytes after it, with the byte POISON."""
    tails = []

    def poisoned(make, is_empty):
        def allocate(*args, **kwargs):
            made = make(*args, **kwargs)
            if type(made) is torch.Tensor and made.numel() and not made.is_meta:
                storage = made.untyped_storage()
                size = storage.nbytes()
                storage.resize_(size + 4096)
                storage[0 if is_empty else size :].fill_(POISON)
                tails.append((storage, size))
            return made

        return allocate

    for name in ("empty", "empty_like", "empty_strided", "zeros", "zeros_like"):
        setattr(torch, name, poisoned(getattr(torch, name), "empty" in name))
    for name in ("new_empty", "new_empty_strided", "new_zeros"):
        setattr(torch.Tensor, name, poisoned(getattr(torch.Tensor, name), "empty" in name))
    return tails
''',
    "SharedDropout": '''
class SharedDropout(torch.overrides.TorchFunctionMode):
    """Draws the masks that the expected values were computed with."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") not in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
            return func(*args, **(kwargs or {}))
        mask = func(torch.ones(args[0].shape, dtype=torch.float64), *args[1:], **(kwargs or {}))
        return args[0] * mask.to(args[0])
''',
    "on_cpu": """
def on_cpu(result):
    return tree_map_only(torch.Tensor, lambda part: part.detach().to("cpu", copy=True), result)
""",
    "bits": """
def bits(result):
    parts = [part for part in tree_leaves(on_cpu(result)) if torch.is_tensor(part)]
    copies = [part.new_zeros(part.numel()).copy_(part.flatten()) for part in parts]
    return [copy.view(torch.uint8).tolist() for copy in copies]
""",
    "close": """
def close(a, b):
    a, b = (torch.as_tensor(side) * torch.ones(1, dtype=torch.float64) for side in (a, b))
    is_near = (a - b).abs() <= ABSOLUTE + RELATIVE * a.abs().maximum(b.abs()).nan_to_num(0, 0)
    return (is_near | (a == b) | (a.isnan() & b.isnan())).all()
""",
    "expect": """
def expect(got, right, error=0):
    got = got.item() if torch.is_tensor(got) else got
    is_same = got == right or (got != got and right != right)
    assert is_same or abs(got - right) <= error, f"got {got}, expected {right} within {error}"
""",
}

# The variables that a script may bind. An input or an import with such a name is renamed.
VARIABLES = (
    *("device", "op", "out", "grads", "second", "tangents", "upstream", "along", "leaves", "tails"),
    *("before", "kept", "draws", "hits", "picked", "module", "state", "verdict", "changes"),
    *("POISON", "ABSOLUTE", "RELATIVE", "again", "primals", "products", "used", "storage", "size"),
)
