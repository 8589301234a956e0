"""The helpers for low-bit formats, against ml_dtypes and against layouts written out by index."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfuzz import lowbit
from opfuzz._core.formats import FLOAT8, format_of

HALVES = torch.arange(-(2**15), 2**15).short().view(torch.float16)
FINITE = HALVES[HALVES.isfinite()].float()


def test_float4_codes_are_those_of_ml_dtypes():
    values = torch.cat([FINITE, FINITE.nextafter(FINITE * 2), FINITE.nextafter(FINITE * 0)])
    theirs = values.numpy().astype(ml_dtypes.float4_e2m1fn)
    codes, packed = theirs.view(np.uint8), lowbit.pack_float4(values)
    assert np.array_equal(packed.numpy(), codes[::2] | codes[1::2] << 4)
    for ours in (lowbit.unpack_float4(packed), lowbit.round_to_float4(values)):
        assert ours.numpy().tobytes() == theirs.astype(np.float32).tobytes()


@pytest.mark.parametrize(("signed", "dtype"), [(True, ml_dtypes.int4), (False, ml_dtypes.uint4)])
def test_int4_codes_are_those_of_ml_dtypes(signed, dtype):
    packed = np.arange(256, dtype=np.uint8)
    theirs = np.stack([packed & 15, packed >> 4], -1).reshape(-1).view(dtype).astype(np.int64)
    codes = lowbit.unpack_int4(torch.from_numpy(packed), signed=signed)
    assert codes.tolist() == theirs.tolist()
    assert lowbit.pack_int4(codes).tolist() == packed.tolist()


@pytest.mark.parametrize("name", FLOAT8)
def test_the_limits_of_float8_are_those_of_ml_dtypes(name):
    ours, theirs = format_of(getattr(torch, name)), ml_dtypes.finfo(getattr(ml_dtypes, name))
    limits = theirs.min, theirs.max, theirs.eps, theirs.smallest_normal
    assert (ours.min, ours.max, ours.eps, ours.tiny) == tuple(map(float, limits))


def test_awq_puts_the_even_columns_in_the_low_half():
    packed = lowbit.pack_int4(torch.arange(8, 16), torch.int32, lowbit.AWQ_ORDER)
    assert packed.item() % 2**32 == 0xFDB9ECA8
    assert lowbit.unpack_int4(packed, lowbit.AWQ_ORDER).tolist() == list(range(8, 16))


@pytest.mark.parametrize("largest", [6, 448, 57344])
def test_mx_scales_are_exact_beside_powers_of_two(largest):
    amax = torch.tensor([m * 2.0**e for e in range(-100, 100) for m in (1, largest)])
    amax = torch.cat([amax, amax.nextafter(amax * 0), amax.nextafter(amax * 2)])
    exponents = np.frexp(amax.numpy())[1] - np.frexp(largest)[1]
    assert lowbit.mx_scales(amax, largest).tolist() == np.exp2(exponents).tolist()
    scaled = amax.double() / lowbit.mx_scales(amax, largest, "ceil")
    assert ((largest / 2 < scaled) & (scaled <= largest)).all()
    assert lowbit.mx_scales(torch.zeros(1), largest).item() == 2.0**-127


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.integers(1, 5))
def test_each_element_gets_the_maximum_of_its_own_block(rows, columns, height, width):
    x = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(0))
    spread = lowbit.expand_scales(lowbit.block_amax(x, (height, width)), (height, width), x.shape)
    for r, c in itertools.product(range(rows), range(columns)):
        top, left = r - r % height, c - c % width
        assert spread[1, r, c] == x[1, top : top + height, left : left + width].abs().max()


@given(st.integers(1, 300), st.integers(1, 9))
def test_swizzled_scales_lie_where_a_gemm_reads_them(rows, columns):
    scales = torch.arange(1, rows * columns + 1).view(rows, columns)
    swizzled = lowbit.swizzle_scales(scales)
    r, c = torch.arange(rows)[:, None], torch.arange(columns)
    tile = r // 128 * -(-columns // 4) + c // 4
    places = tile * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
    assert torch.equal(swizzled.flatten()[places], scales) and swizzled.sum() == scales.sum()
    assert torch.equal(lowbit.unswizzle_scales(swizzled.flatten(), rows, columns), scales)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: lowbit.pack_float4(torch.ones(3)), "does not divide 3"),
        (lambda: lowbit.expand_scales(torch.ones(1), 32, [40]), r"\(K \+ 31\) // 32"),
        (lambda: lowbit.unswizzle_scales(torch.ones(3, 4), 3, 4), "padded to 128 by 4"),
        (lambda: lowbit.unpack_int4(torch.ones(1)), "dtype: uint8"),
        (lambda: lowbit.unpack_int4(torch.ones(1).byte(), lowbit.AWQ_ORDER), "each of 0 to 1"),
        (lambda: lowbit.mx_scales(torch.ones(1), 6, "up"), "'floor' or 'ceil'"),
    ],
)
def test_a_misfit_says_what_would_fit(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
