"""What the oracle knows about torch's operators. All its uses of private torch APIs are here."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload as Operator
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

__all__ = ["Operator"]

aten = torch.ops.aten


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Data movement: no arithmetic.
MOVES = _names("""
    _to_copy _unsafe_index _unsafe_index_put _index_put_impl as_strided_scatter cat clone
    constant_pad_nd copy diag_embed diagonal_backward diagonal_scatter embedding fill flip gather
    im2col index index_copy index_fill index_put index_select lift_fresh_copy masked_fill
    masked_scatter masked_select put reflection_pad1d reflection_pad2d reflection_pad3d repeat
    replication_pad1d replication_pad2d replication_pad3d roll scatter select_backward
    select_scatter slice_backward slice_scatter stack take tril triu where zero _foreach_copy
""")
SELECTIONS = _names("""
    amax amin aminmax cummax cummin kthvalue max max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d maximum median min minimum mode nanmedian sort topk
""")
EXACT = MOVES | SELECTIONS
EXACT |= _names("abs clamp clamp_max clamp_min conj_physical copysign fmax fmin frexp hardtanh")
EXACT |= _names("complex empty empty_like empty_strided new_empty new_empty_strided nan_to_num")
EXACT |= _names("neg nextafter relu")
# Step functions and sawtooths: their floating results are discontinuous.
STAIRS = _names("ceil floor fmod histc remainder round trunc")
JUMPS = STAIRS | {"sgn", "sign"}
_SMOOTH = _names("""
    _adaptive_avg_pool2d _fft_c2c _fft_c2r _fft_r2c _fused_rms_norm _log_softmax _safe_softmax
    _softmax _to_copy _unsafe_view add addcdiv addcmul addmm addmv atan avg_pool2d avg_pool3d
    baddbmm bmm cat clone constant_pad_nd convolution copy cos cosh cumsum div dot embedding erf
    erfc exp exp2 expm1 flip gather gelu im2col index index_add index_select lerp log log1p
    log_sigmoid_forward logaddexp logcumsumexp logsumexp masked_fill mean mm mul mv
    native_batch_norm native_group_norm native_layer_norm neg new_ones new_zeros nll_loss_forward
    ones_like pow reciprocal repeat roll rsqrt rsub scatter_add sigmoid silu sin sinh sqrt stack sub
    sum tanh tril triu var var_mean where zeros_like
""")
EXPONENTIALS = frozenset({"exp", "exp2", "expm1", "sigmoid", "silu", "softplus", "logsumexp"})
ADDS = _names("add sub")
MATMULS = _names("mm bmm mv dot vdot addmm baddbmm addmv addbmm")
CONTRACTIONS = MATMULS | {"convolution", "convolution_backward"}
# Each result is a sum of equally many terms.
PLAIN_SUMS = _names("sum nansum mean avg_pool2d avg_pool3d _adaptive_avg_pool2d")
_SCATTERS = _names("index_add scatter_add embedding_dense_backward cumsum col2im unfold_backward")
# Backwards whose first result is a sum of upstream gradients for each input element.
COLLECTING = re.compile(r"(_pad\dd|upsample_|_pool\dd|grid_sampler_).*_backward")
RESAMPLING = re.compile(r"upsample_\w*(linear|cubic)|grid_sampler_")
# Each result comes from a chain of roundings as long as the reduced dim.
CHAINS = _names("prod cumprod logcumsumexp")
PRODUCTS = CONTRACTIONS | _names("mul div pow prod cumprod")
TRANSFORMS = _names("_fft_c2c _fft_c2r _fft_r2c")
# Their resulting matrices are only as accurate as their largest entries.
MATRIX_FUNCTIONS = _names("_linalg_eigh _linalg_svd linalg_qr linalg_inv_ex linalg_matrix_exp")
MATRIX_FUNCTIONS |= {"linalg_pinv"}
FACTORISATIONS = MATRIX_FUNCTIONS | _names("_linalg_det _linalg_slogdet _linalg_solve_ex linalg_lu")
FACTORISATIONS |= _names("linalg_cholesky_ex linalg_lu_factor_ex linalg_lstsq linalg_eig")
# They eliminate with partial pivoting, under which entries can grow.
ELIMINATIONS = _names("linalg_inv_ex _linalg_det _linalg_slogdet _linalg_solve_ex linalg_lu")
ELIMINATIONS |= {"linalg_lu_factor_ex"}
# They multiply entries of their first argument by entries of their result.
SUBSTITUTIONS = _names("linalg_solve_triangular linalg_lu_solve _linalg_solve_ex cholesky_solve")
SOLVERS = FACTORISATIONS | SUBSTITUTIONS
# An infinity from one of these may be a pole, as in `log1p(-1)`, and not an overflow.
POLES = _names("atanh digamma erfinv lgamma log1p logit polygamma special_ndtri") | SOLVERS


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """A reference is never compiled, and torch's guard against that is slow."""
        return False


@functools.cache
def name_of(operator: Operator) -> str:
    """The same for every overload, and for the in-place variant."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


def is_smooth(name: str) -> bool:
    """True for common operators with no kink, so that no search for one is needed."""
    return name in _SMOOTH


def ignores_values(name: str) -> bool:
    """Whether it reads only its operand's shape or dtype, as `zeros_like` does."""
    return name.startswith("new_") or name.endswith("_like")


def is_sum(name: str, args: Sequence[Any]) -> bool:
    if name in ("index_put", "_index_put_impl", "_unsafe_index_put", "put"):
        return len(args) > 3 and bool(args[3])
    if name in ("scatter_reduce", "index_reduce"):
        return args[4] in ("sum", "mean")
    return name in CONTRACTIONS or name in PLAIN_SUMS or name in _SCATTERS


@functools.cache
def is_pointwise(operator: Operator) -> bool:
    return torch.Tag.pointwise in operator.tags


@functools.cache
def is_composite(operator: Operator) -> bool:
    """Whether it is made of other operators, as `reshape` is. Only decompositions call these."""
    return bool(
        operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )


@functools.cache
def is_random(operator: Operator) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


@functools.cache
def changes_layout(operator: Operator) -> bool:
    return torch.Tag.inplace_view in operator.tags


@functools.cache
def written(operator: Operator) -> list[tuple[int, str]]:
    """The position and name of each argument that it writes to."""
    arguments = enumerate(operator._schema.arguments)
    return [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]


@functools.cache
def out_of_place(operator: Operator) -> Operator | None:
    """For an elementwise operator that works in place, the one that does not."""
    is_in_place = is_pointwise(operator) and operator.overloadpacket.__name__.endswith("_")
    packet = getattr(aten, name_of(operator), None) if is_in_place else None
    own = [str(a.type) for a in operator._schema.arguments]
    twins = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next((t for t in twins if [str(a.type) for a in t._schema.arguments] == own), None)


def argument(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> Any:
    """The named argument, whether positional, keyword or default. None if there is none."""
    for index, own in enumerate(operator._schema.arguments):
        if own.name == name:
            return args[index] if index < len(args) else kwargs.get(name, own.default_value)
    return None


def has_values(tensor: Tensor) -> bool:
    """False for sparse tensors, and for the zeros without storage that forward mode makes."""
    is_plain = tensor.layout is torch.strided and not tensor._is_zerotensor()
    return is_plain and torch._C._has_storage(tensor)


def storage_of(tensor: Tensor) -> int:
    """The same for a tensor and its views."""
    return int(tensor.untyped_storage()._cdata)


def with_flags(tensor: Tensor, like: Tensor) -> Tensor:
    """The tensor with the same lazy conjugate and negative bits as `like`."""
    tensor = tensor.conj() if like.is_conj() != tensor.is_conj() else tensor
    return torch._neg_view(tensor) if like.is_neg() != tensor.is_neg() else tensor


def unobserved() -> AbstractContextManager[Any]:
    """For opfuzz's own steps in the middle of a reference's run."""
    return _disable_current_modes()


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Fused operators as their steps, so that the rounding of each step can be modelled."""
    fused = "native_layer_norm native_group_norm _native_batch_norm_legit native_batch_norm"
    fused += " native_batch_norm_backward linalg_vector_norm logsumexp _fused_rms_norm"
    fused += " _fused_rms_norm_backward gelu lerp addcmul addcdiv leaky_relu elu softplus"
    extra = [getattr(aten, name) for name in fused.split() if hasattr(aten, name)]
    table = dict(core_aten_decompositions()) | dict(get_decompositions(extra))
    table |= {
        aten._softmax.default: functools.partial(_softmax, log=False),
        aten._log_softmax.default: functools.partial(_softmax, log=True),
        aten._softmax_backward_data.default: _softmax_backward,
        aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
        aten.std.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0].sqrt(),
        aten.var_mean.correction: _var_mean,
        aten.div.Tensor_mode: _rounded_quotient,
        aten.floor_divide.default: functools.partial(_rounded_quotient, rounding_mode="floor"),
    }
    whole = EXACT | JUMPS | MATMULS | PLAIN_SUMS | _SCATTERS | TRANSFORMS
    return {
        operator: steps
        for operator, steps in table.items()
        if isinstance(operator, Operator) and (name := name_of(operator)) not in whole
        if not (written(operator) or operator.is_view or is_random(operator))
        if not (RESAMPLING.search(name) or COLLECTING.search(name))
    }


def _softmax(x: Tensor, dim: int, _: bool, log: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    weights = shifted.exp()
    total = weights.sum(dim, keepdim=True)
    return (shifted - total.log() if log else weights / total).contiguous()


def _softmax_backward(gradient: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """Matches autograd on a written-out softmax.

    There the row's maximum also gets the sum of the row's gradients, which is 0 except for
    rounding.
    """
    slope = output * (gradient - (gradient * output).sum(dim, keepdim=True))
    peaks = output == output.amax(dim, keepdim=True)
    return (slope - peaks * slope.sum(dim, keepdim=True)).contiguous()


def _rounded_quotient(a: Tensor, b: Tensor, *, rounding_mode: str | None) -> Tensor:
    """In two steps, as the rounding of the quotient decides which way it jumps."""
    quotient = a / b
    return getattr(quotient, rounding_mode)() if rounding_mode else quotient  # type: ignore[no-any-return]


def _var_mean(
    x: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    """In two passes, so that the cancellation of a one-pass variance is not excused."""
    dims = list(dim or range(x.dim()))
    mean = x.mean(dims, keepdim=True)
    deviation = (x - mean).abs()
    count = math.prod(x.shape[d] for d in dims) if x.dim() else 1
    freedom = max(count - (1 if correction is None else correction), 0)
    variance = (deviation * deviation).sum(dims, keepdim=keepdim) / freedom
    return variance, mean.reshape(variance.shape)
