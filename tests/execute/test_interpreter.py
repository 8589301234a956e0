"""Each repair of Triton's interpreter, against torch or ml_dtypes."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opfuzz
from opfuzz._core.errors import Unsupported
from opfuzz._triton import hooks
from opfuzz._triton.interpreter import narrow

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.cuda import libdevice as cuda_libdevice  # noqa: E402
from triton.runtime.interpreter import InterpretedFunction as jit  # noqa: E402

FORMATS = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}
EVERY_BFLOAT16 = torch.arange(2**16).to(torch.int16).view(torch.bfloat16)
EVERY_FLOAT16 = EVERY_BFLOAT16.view(torch.float16)
captured_exp, captured_reduce = tl.exp, tl.reduce


@pytest.fixture(autouse=True)
def interpreting(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with opfuzz.triton_launches():
        yield


def mapped(function, *inputs, dtype=None, size=None):
    """Applies a function of blocks to whole tensors, in one program."""
    body = jit(function)

    def kernel(out, inputs, N: tl.constexpr, M: tl.constexpr):
        result = body(*[tl.load(x + tl.arange(0, N)) for x in inputs])
        tl.store(out + tl.arange(0, M), result)

    count = inputs[0].numel()
    out = torch.empty(size or count, dtype=dtype or inputs[0].dtype)
    jit(kernel)[(1,)](out, inputs, count, len(out))
    return out


def assert_same(got, right):
    torch.testing.assert_close(got.double(), right.double(), rtol=0, atol=0, equal_nan=True)


def patterns_of(name):
    width = np.dtype(FORMATS[name]).itemsize * 8
    return np.arange(2**width).astype(f"uint{width}")


@pytest.mark.parametrize("name", FORMATS)
def test_every_bit_pattern_is_decoded(name):
    bits = patterns_of(name)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            narrow.decode(bits, name), bits.view(FORMATS[name]).astype(np.float32)
        )


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("name", FORMATS)
def test_every_value_every_tie_and_their_neighbours_are_rounded(name, wide):
    with np.errstate(all="ignore"):
        exact = np.unique(patterns_of(name).view(FORMATS[name]).astype(np.float64))
        exact = exact[np.isfinite(exact)]
        points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2]).astype(np.float32)
        values = np.concatenate([points, *(np.nextafter(points, end) for end in (-np.inf, np.inf))])
        right = values.astype(FORMATS[name]).view(patterns_of(name).dtype)
    np.testing.assert_array_equal(narrow.encode(values.astype(wide), name), right)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(width=32, allow_nan=False, allow_infinity=False), st.sampled_from([*FORMATS]))
def test_rounding_towards_zero_gives_the_largest_value_that_is_no_larger(value, name):
    got = narrow.decode(narrow.encode(np.float32([value]), name, towards_zero=True), name)[0]
    sizes = np.abs(narrow.decode(patterns_of(name), name))
    assert abs(got) == sizes[sizes <= abs(value)].max() and float(got) * value >= 0


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("values", [EVERY_BFLOAT16, EVERY_FLOAT16, EVERY_FLOAT16.float()])
def test_a_cast_to_float8_rounds_to_even_and_saturates(values, dtype):
    top = torch.finfo(dtype).max
    assert_same(mapped(copied, values, dtype=dtype), values.float().clamp(-top, top).to(dtype))


def copied(x):
    return x


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("source", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_float8_is_widened(source, dtype):
    values = torch.arange(256, dtype=torch.uint8).view(source)
    assert_same(mapped(copied, values, dtype=dtype), values.to(dtype))


def add(x, y):
    return x + y


def subtract(x, y):
    return x - y


def multiply(x, y):
    return x * y


def divide(x, y):
    return x / y


def below(x, y):
    return x < y


def scaled(x, y):
    return x * 0.5 + y


@pytest.mark.parametrize("function", [add, subtract, multiply, divide, below, scaled])
def test_bfloat16_arithmetic_on_every_value(function):
    x = EVERY_BFLOAT16
    for y in (x.roll(3), x.roll(1000), x.flip(0)):
        right = function(x, y)
        assert_same(mapped(function, x, y, dtype=right.dtype), right)


def test_maximum_and_clamp_skip_nan():
    def most(x, y):
        return tl.maximum(x, y)

    def clamped(x):
        return tl.clamp(x, -1.0, 1.0)

    x = EVERY_BFLOAT16
    low = x.where(~x.isnan(), -math.inf)
    assert_same(mapped(most, x, x.flip(0)), torch.maximum(low, low.flip(0)))
    assert_same(mapped(clamped, x), x.nan_to_num(-1).clamp(-1, 1))


def test_a_float_saturates_as_an_integer():
    x = torch.tensor([math.nan, 1e10, -math.inf, -2.7])
    assert mapped(copied, x, dtype=torch.int32).tolist() == [0, 2**31 - 1, -(2**31), -2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int8])
def test_dot_adds_up_in_32_bits(dtype):
    def dot(x, y):
        return tl.dot(x.reshape(32, 32), y.reshape(32, 32)).reshape(1024)

    x, y = torch.randint(-15, 16, (2, 1024), generator=torch.Generator().manual_seed(0)).float()
    got = mapped(dot, x.to(dtype), y.to(dtype), dtype=torch.float32)
    assert_same(got, (x.view(32, 32) @ y.view(32, 32)).flatten())


def test_a_dot_that_asks_for_tf32_loses_its_last_bits():
    def tf32(x):
        return tl.sum(tl.dot(x.reshape(16, 16), x.reshape(16, 16), input_precision="tf32"), 0)

    def ieee(x):
        return tl.sum(tl.dot(x.reshape(16, 16), x.reshape(16, 16), input_precision="ieee"), 0)

    x = torch.full((256,), 1 + 2.0**-11)
    assert mapped(tf32, x, size=16)[0] == 256 and mapped(ieee, x, size=16)[0] > 256.2


@jit
def _compose(a, b, c, d):
    return a * c, b * c + d


@jit
def _larger(a, b):
    if a > b:
        return a
    return b


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int32])
def test_reductions_and_scans(dtype):
    def total(x):
        return tl.sum(x.reshape(4, 8), 0)

    def kept(x):
        return (x.reshape(4, 8) - tl.max(x.reshape(4, 8), 1, keep_dims=True)).reshape(32)

    def first_least(x):
        return tl.argmin(x.reshape(4, 8), 1)

    def backwards(x):
        return tl.cumsum(x.reshape(4, 8), 1, reverse=True).reshape(32)

    def branching(x):
        return captured_reduce(x.reshape(4, 8), 1, _larger)

    def recurrence(x):
        return tl.associative_scan((-tl.full([32], 1, x.dtype), x), 0, _compose)[1]

    x = torch.randint(-3, 4, (32,), generator=torch.Generator().manual_seed(1)).to(dtype)
    rows, signs = x.view(4, 8), (-1) ** torch.arange(32)
    assert_same(mapped(total, x, size=8), rows.sum(0))
    assert_same(mapped(kept, x), (rows - rows.amax(1, keepdim=True)).flatten())
    assert_same(mapped(first_least, x, size=4), rows.argmin(1))
    assert_same(mapped(backwards, x), rows.flip(1).cumsum(1).flip(1).flatten())
    assert_same(mapped(branching, x, size=4), rows.amax(1))
    assert_same(mapped(recurrence, x), (x * signs).cumsum(0) * signs)


def test_a_sum_in_half_precision_rounds_each_step():
    def total(x):
        return tl.sum(x)

    assert mapped(total, torch.tensor([256, 1, 1, 0], dtype=torch.bfloat16), size=1) == 256


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_atomic_add_in_half_precision_sees_every_lane(dtype):
    def kernel(out, x):
        i = tl.arange(0, 8)
        tl.atomic_add(out + i % 2, tl.load(x + i), i < 7)

    out = torch.ones(2, dtype=dtype)
    jit(kernel)[(2,)](out, torch.arange(8).to(dtype))
    assert out.tolist() == [25, 19]


IN_TORCH = (
    "rsqrt sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh asin acos atan "
    "asinh acosh atanh erf erfc erfinv floor ceil trunc abs lgamma"
)
UNARY = {
    **{name: getattr(torch, name) for name in IN_TORCH.split()},
    **dict.fromkeys(("rint", "nearbyint"), torch.round),
    "round": lambda x: (x.abs() + 0.5).floor() * x.sign(),
    "fast_expf": torch.exp,
    "fast_logf": torch.log,
    "exp10": lambda x: 10**x,
    "erfcx": torch.special.erfcx,
    "normcdf": lambda x: torch.erfc(-x / 2**0.5) / 2,
    "normcdfinv": torch.special.ndtri,
    "rcp_rn": torch.reciprocal,
    "saturatef": lambda x: x.nan_to_num(0).clamp(0, 1),
    "isnan": torch.isnan,
    "isinf": torch.isinf,
    "finitef": torch.isfinite,
    "float2int_rd": lambda x: x.floor().nan_to_num(0).clamp(-(2**31), 2**31 - 1),
}
BINARY = {
    **{name: getattr(torch, name) for name in ("pow", "atan2", "hypot", "fmod", "copysign")},
    **dict.fromkeys(("div_rn", "fast_dividef"), torch.div),
    "mul_rn": torch.mul,
}


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_libdevice_on_every_float16(name):
    def through_the_stubs(x, y):
        return stub(x) if is_unary else stub(x, y)

    stub, is_unary, x = getattr(libdevice, name), name in UNARY, EVERY_FLOAT16.float()
    x = x.where(x.isfinite(), 1) if name == "lgamma" else x
    y = x.roll(12345)
    right = UNARY[name](x.double()) if is_unary else BINARY[name](x.double(), y.double())
    got = mapped(through_the_stubs, x, y)
    torch.testing.assert_close(got, right.float(), rtol=3e-7, atol=1e-37, equal_nan=True)


def test_libdevice_on_integers_and_by_its_cuda_name():
    def counts(x):
        return cuda_libdevice.popc(x) * 100 + cuda_libdevice.clz(x)

    x = torch.tensor([0, 1, -1, 6], dtype=torch.int32)
    assert mapped(counts, x).tolist() == [32, 131, 3200, 229]


def test_a_builtin_that_was_imported_by_name():
    def exponential(x):
        return captured_exp(x)

    torch.testing.assert_close(mapped(exponential, torch.ones(2)), torch.ones(2).exp())


def test_scalar_arguments_have_the_types_that_a_gpu_gives_them():
    def kernel(out, scale, wide: tl.float64, flag, large):
        tl.static_assert(scale.dtype == tl.float32 and large.dtype == tl.int64)
        tl.store(out, scale.to(tl.float64))
        tl.store(out + 1, wide)
        tl.store(out + 2, flag.to(tl.int32) + large * 4)

    out = torch.zeros(3, dtype=torch.float64)
    jit(kernel)[[1]](out, 0.1, 0.1, True, 2**31)
    assert out.tolist() == [float(np.float32(0.1)), 0.1, 2**33 + 1]


def test_a_loops_variable_is_a_tensor_as_wide_as_its_bounds():
    def kernel(out, n, stride):
        for i in range(n - 1, n):
            tl.store(out, i * stride)
            tl.store(out + 1, i.to(tl.int64) * stride)
        for i in tl.range(n.to(tl.int64) - 1, n, num_stages=2):
            tl.store(out + 2, i * stride)
        for i in tl.static_range(1, 2):
            tl.store(out + 3 + tl.arange(0, i), 7)

    out = torch.zeros(4, dtype=torch.int64)
    jit(kernel)[(1,)](out, 3, 2**30)
    assert out.tolist() == [-(2**31), 2**31, 2**31, 7]


def test_pythons_operators_and_builtins_work_element_by_element():
    def logic(x):
        return tl.where((x > 0 and x < 3) or not (x > -2), min(x, 1), max(x, 9))

    def chain(x):
        return 0 < x < 3

    x = torch.tensor([-2, 0, 2, 12], dtype=torch.int32)
    assert mapped(logic, x).tolist() == [-2, 9, 1, 12]
    assert mapped(chain, x).tolist() == [0, 0, 1, 0]


def test_other_counts_even_if_it_is_one_zero():
    def kernel(out):
        tl.store(out, tl.load(out, tl.program_id(0) > 0, other=0.0))

    jit(kernel)[(1,)](out := torch.ones(1))
    assert out == 0


def test_a_grid_function_gets_the_arguments_as_they_were_given():
    def kernel(out, n, BLOCK: tl.constexpr = 2):
        tl.store(out, tl.num_programs(0))

    out = torch.zeros(1)
    jit(kernel)[lambda meta: [triton.cdiv(meta["out"].numel() + meta["n"], meta["BLOCK"])]](out, 4)
    assert out == 3


def test_what_it_cannot_run_is_named():
    def assembly(x):
        return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)

    def rounded_up(x):
        return libdevice.add_ru(x, x)

    def gathered(x):
        return tl.gather(x, tl.arange(0, 2) + 5, 0)

    for function, name in [
        (assembly, "inline_asm"),
        (rounded_up, "fadd_ru"),
        (gathered, "test_interpreter.py"),
    ]:
        with pytest.raises(Unsupported, match=name):
            mapped(function, torch.ones(2))


def test_a_kernels_own_mistake_is_raised_as_it_is():
    def mismatched(x):
        return x + tl.arange(0, 8)

    with pytest.raises(ValueError, match="compatible"):
        mapped(mismatched, torch.ones(2))


def test_a_version_that_lacks_a_hook_says_so(monkeypatch):
    hooks.remove()
    monkeypatch.delattr("triton.runtime.interpreter._patch_lang")
    hooks.install()
    with pytest.raises(Unsupported, match=r"no triton.runtime.interpreter._patch_lang.*3\.6 to"):
        mapped(copied, torch.ones(1))


def test_triton_is_left_as_it_was():
    hooks.remove()
    owners = tl, tl.core, tl.tensor, jit, triton.JITFunction, triton.runtime.Autotuner
    before = [dict(vars(owner)) for owner in owners]
    with opfuzz.triton_launches():
        assert vars(tl)["load"] is not before[0]["load"]
    for owner, old in zip(owners, before):
        assert [name for name, value in vars(owner).items() if old.get(name) is not value] == []
