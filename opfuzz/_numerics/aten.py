"""What opfuzz knows of torch's operators. Every private torch API that the rule needs is here."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload as Operator
from torch.utils._python_dispatch import TorchDispatchMode as DispatchMode

__all__ = ["DispatchMode", "Operator"]

aten = torch.ops.aten

# These move, select or make values, and never round.
_EXACT = """
    _local_scalar_dense _to_copy _unsafe_index _unsafe_view abs alias amax amin aminmax argmax
    as_strided_scatter cat ceil clamp clamp_max clamp_min clone conj_physical constant_pad_nd copy
    copysign cummax cummin detach diag_embed diagonal_backward diagonal_scatter embedding empty
    empty_like empty_strided eye fill flip floor fmax fmin frexp full full_like gather hardtanh
    hardtanh_backward im2col index index_copy index_fill index_select kthvalue lift_fresh
    lift_fresh_copy masked_fill masked_scatter masked_select max max_pool2d_with_indices
    max_pool3d_with_indices maximum median min minimum mode nan_to_num nanmedian neg new_empty
    new_empty_strided new_full new_ones new_zeros nextafter ones ones_like reflection_pad1d
    reflection_pad2d reflection_pad3d relu repeat replication_pad1d replication_pad2d
    replication_pad3d resize roll round scalar_tensor scatter select_backward select_scatter set
    sgn sign slice_backward slice_scatter sort stack take threshold threshold_backward topk tril
    triu trunc where zero zeros zeros_like arange rand rand_like randn randn_like uniform normal
    bernoulli exponential _foreach_copy
"""
EXACT = frozenset(_EXACT.split())
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "argmax", "argmin", "sign", "sgn"})
COMPARISONS |= {"threshold_backward", "hardtanh_backward"}
_SELECTIONS = """
    amax amin cummax cummin kthvalue max max_pool2d_with_indices max_pool3d_with_indices maximum
    median min minimum sort topk
"""
SELECTIONS = frozenset(_SELECTIONS.split())
STAIRS = frozenset({"floor", "ceil", "trunc", "round", "fmod", "remainder", "frac"})
JUMPS = COMPARISONS | STAIRS | {"_to_copy"}
_SMOOTH = """
    _adaptive_avg_pool2d _fft_c2c _fft_c2r _fft_r2c _fused_rms_norm _log_softmax _safe_softmax
    _softmax _to_copy _unsafe_view add addcdiv addcmul addmm addmv atan avg_pool2d avg_pool3d
    baddbmm bmm cat clone constant_pad_nd convolution cos cosh cumsum detach div dot embedding erf
    erfc exp expm1 flip gather gelu im2col index index_add index_select lerp log log1p
    log_sigmoid_forward logaddexp logcumsumexp logsumexp masked_fill mean mm mul mv
    native_batch_norm native_group_norm native_layer_norm neg new_ones new_zeros nll_loss_forward
    ones_like pow reciprocal repeat roll rsqrt rsub scatter_add sigmoid silu sin sinh sqrt stack sub
    sum tanh tril triu var var_mean where zeros_like
"""
MATMULS = frozenset({"mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addmv", "addbmm"})
CONVOLUTIONS = frozenset({"convolution", "convolution_backward"})
# Each result is a sum of equally many terms.
PLAIN_SUMS = frozenset(
    {"sum", "nansum", "mean", "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d"}
)
_SCATTERS = frozenset({"index_add", "scatter_add", "embedding_dense_backward", "cumsum", "col2im"})
# Their first result adds up, for each element, all the upstream gradients that it went into.
_COLLECTING = re.compile(r"(_pad\dd|upsample_|_pool\dd|grid_sampler_).*_backward")
# Each result comes from a chain of roundings as long as the reduced dim.
CHAINS = frozenset({"prod", "cumprod", "logcumsumexp"})
PRODUCTS = frozenset({"mul", "div", "pow", "addcmul", "addcdiv", "prod", "cumprod"})
PRODUCTS |= MATMULS | CONVOLUTIONS
TRANSFORMS = frozenset({"_fft_c2c", "_fft_c2r", "_fft_r2c"})
# Their resulting matrices are only as accurate as their largest entries.
MATRIX_FUNCTIONS = frozenset(
    {
        "_linalg_eigh",
        "_linalg_svd",
        "linalg_qr",
        "linalg_inv_ex",
        "linalg_matrix_exp",
        "linalg_pinv",
    }
)
_SOLVERS = "_linalg_det _linalg_slogdet _linalg_solve_ex linalg_cholesky_ex linalg_lu_factor_ex"
# They multiply entries of their first argument by entries of their result.
SUBSTITUTIONS = frozenset({"linalg_solve_triangular", "linalg_lu_solve", "_linalg_solve_ex"})
FACTORISATIONS = MATRIX_FUNCTIONS | {*_SOLVERS.split(), "linalg_lu", "linalg_lstsq", "linalg_eig"}


@functools.cache
def name_of(operator: Operator) -> str:
    """The same for every overload, and for the in-place variant."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


@functools.cache
def is_smooth(operator: Operator) -> bool:
    """True only for common operators that have no kink. It saves looking for one."""
    return name_of(operator) in _SMOOTH.split() or bool(operator.is_view)


def replaces_nan(name: str, args: Sequence[Any]) -> bool:
    """Or tests for it, as `isfinite` does with `x == x`."""
    is_self_test = name in ("eq", "ne") and args[0] is args[1]
    return is_self_test or name in ("isnan", "nan_to_num", "nansum", "nanmedian", "fmax", "fmin")


def is_exact(operator: Operator, args: Sequence[Any]) -> bool:
    name = name_of(operator)
    if name in ("index_put", "_index_put_impl", "_unsafe_index_put"):
        return not is_sum(operator, args)
    return name in EXACT or operator.is_view or torch.Tag.inplace_view in operator.tags


def is_sum(operator: Operator, args: Sequence[Any]) -> bool:
    name = name_of(operator)
    if name in ("index_put", "_index_put_impl", "_unsafe_index_put", "put"):
        return len(args) > 3 and bool(args[3])
    if name in ("scatter_reduce", "index_reduce"):
        return args[4] in ("sum", "mean")
    return name in MATMULS or name in CONVOLUTIONS or name in PLAIN_SUMS or name in _SCATTERS


@functools.cache
def mixes_elements(operator: Operator) -> bool:
    """Whether it adds up many values inside, though it is no sum of its arguments."""
    name = name_of(operator)
    solves = name in SUBSTITUTIONS or name == "cholesky_solve"
    return solves or name in TRANSFORMS or name in FACTORISATIONS or name in CHAINS


@functools.cache
def collects(operator: Operator) -> bool:
    return bool(_COLLECTING.search(name_of(operator)))


def terms_per_weight(name: str, args: Sequence[Any], result: Tensor) -> float:
    """For an operator that collects, about the most terms whose weights add up to 1."""
    if name.startswith("avg_pool"):
        return float(max(args[2]) ** int(name[8]))
    if "adaptive_avg" in name:
        return 4 * max(result.numel() / max(args[0].numel(), 1), 1)
    return 16 if "cubic" in name else 4 if "linear" in name or "grid" in name else 1


def terms_of_matmul(name: str, args: Sequence[Any]) -> int:
    left = args[1] if "add" in name else args[0]
    return int(left.shape[-1] * (left.shape[0] if name == "addbmm" else 1))


def divisor_of_sum(name: str, args: Sequence[Any], result: Tensor) -> float:
    """For a mean, the most that its total is divided by. For any other sum, 1."""
    if name.startswith("avg_pool"):
        return float(max(args[1]) ** int(name[-2]))
    if name.endswith("_reduce") and args[4] == "mean" and args[3].dim():
        return float(args[3].shape[args[1]] + 1)
    # Adaptive windows overlap.
    spread = {"mean": 1, "_adaptive_avg_pool2d": 4}.get(name, 0)
    return float(max(spread * args[0].numel() / max(result.numel(), 1), 1))


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Fused operators as their steps, so that the rounding of each step can be modelled."""
    fused = "native_layer_norm native_group_norm _native_batch_norm_legit native_batch_norm"
    fused += " native_batch_norm_backward linalg_vector_norm logsumexp _fused_rms_norm"
    fused += " _fused_rms_norm_backward gelu lerp addcmul addcdiv leaky_relu elu softplus"
    extra = [getattr(aten, name) for name in fused.split() if hasattr(aten, name)]
    table = dict(core_aten_decompositions()) | dict(get_decompositions(extra))
    table |= {
        aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
        aten.std.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0].sqrt(),
        aten.var_mean.correction: _var_mean,
        aten._softmax_backward_data.default: _softmax_backward,
        aten.div.Tensor_mode: _rounded_quotient,
        aten.floor_divide.default: functools.partial(_rounded_quotient, rounding_mode="floor"),
    }
    whole = EXACT | MATMULS | PLAIN_SUMS | _SCATTERS | TRANSFORMS
    return {
        operator: steps
        for operator, steps in table.items()
        if isinstance(operator, Operator) and name_of(operator) not in whole
        if not operator._schema.is_mutable and not operator.is_view
        if torch.Tag.nondeterministic_seeded not in operator.tags
    }


def has_values(tensor: Tensor) -> bool:
    """False for sparse tensors, and for the zeros without storage that forward mode makes."""
    return tensor.layout is torch.strided and not tensor._is_zerotensor()


def is_mutable(operator: Operator) -> bool:
    return bool(operator._schema.is_mutable)


def _softmax_backward(gradient: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """Reads the gradient twice, as flash attention computes it twice."""
    return (output * (gradient - (gradient * output).sum(dim, keepdim=True))).contiguous()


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
