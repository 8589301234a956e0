"""Quantisers, their inverses and scaled matmuls as kernels compute them: in tiles and float32."""

import torch
import torch.nn.functional as F

# How far an AWQ int32 shifts each of its eight columns.
AWQ_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)


def arange(size, like):
    return torch.arange(size, device=like.device)


def saturate_to_fp8(x):
    return x.clamp(-448.0, 448.0).to(torch.float8_e4m3fn)


def encode_fp4(x):
    """Counts the midpoints below each value. A tie counts if that makes the code even."""
    size = x.abs()
    codes = x.signbit().to(torch.uint8) << 3
    for index, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        codes += size >= midpoint if index % 2 else size > midpoint
    return codes[:, 0::2] | codes[:, 1::2] << 4


def decode_fp4(packed):
    """Moves each code's bits into a float16, whose exponent has a bias that is larger by 14."""
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(torch.int16)
    return ((codes & 8) << 12 | (codes & 7) << 9).view(torch.float16).float() * 2.0**14


def decode_e8m0(scales):
    exponents = scales.view(torch.uint8).int()
    return torch.where(exponents == 0, 1 << 22, exponents << 23).view(torch.float32)


def exponent_at_least(x):
    """The biased exponent of the least power of two that is not below x."""
    bits = x.view(torch.int32)
    return torch.where(bits <= 1 << 22, 0, (bits + 0x7FFFFF) >> 23)


def swizzled_offsets(rows, columns, like):
    row, column = arange(rows, like)[:, None], arange(columns, like)
    tile = row // 128 * ((columns + 3) // 4) + column // 4
    return tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4


def scale_blocks(x, scales):
    """For whole blocks along the last dim."""
    return (x.reshape(*scales.shape, -1) * scales[..., None]).flatten(1)


@torch.no_grad()
def fp8_quantize(x, scale):
    return saturate_to_fp8(x.float() * scale.reciprocal())


@torch.no_grad()
def fp8_quantize_per_token(x, scale_ub):
    amax = torch.zeros(len(x), 1, dtype=torch.float32, device=x.device)
    for tile in x.split(1024, 1):
        amax = amax.maximum(tile.float().abs().amax(1, keepdim=True))
    scales = (amax.clamp(max=scale_ub) if scale_ub is not None else amax) * (1 / 448)
    scales = scales.clamp(min=2.0**-9 / 448)
    return saturate_to_fp8(x.float() * scales.reciprocal()), scales


@torch.no_grad()
def fp8_dequantize_per_token(x, scales):
    return torch.cat([(tile.float() * scales).bfloat16() for tile in x.split(1024, 1)], 1)


@torch.no_grad()
def fp8_quantize_blocks(x, use_ue8m0, height):
    rows, columns = x.shape
    padded = F.pad(x.float(), (0, -columns % 128, 0, -rows % height))
    tiles = padded.reshape(len(padded) // height, height, -1, 128)
    scales = tiles.abs().amax((1, 3), keepdim=True).clamp(min=1e-4) / 448
    if use_ue8m0:
        scales = (exponent_at_least(scales) << 23).view(torch.float32)
    scaled = (tiles * scales.reciprocal()).reshape(padded.shape)[:rows, :columns]
    return saturate_to_fp8(scaled), scales[:, 0, :, 0]


@torch.no_grad()
def fp8_dequantize_blocks(x, scales, height):
    by_row = scales[arange(len(x), x) // height]
    tiles = [tile.float() * by_row[:, i, None] for i, tile in enumerate(x.split(128, 1))]
    return torch.cat(tiles, 1).bfloat16()


def mx_scaled(x, largest, largest_exponent, rounding):
    blocks = x.float().reshape(len(x), -1, 32)
    amax = blocks.abs().amax(-1)
    if rounding == "floor":
        exponents = ((amax.view(torch.int32) >> 23) - largest_exponent).clamp(min=0)
    else:
        exponents = exponent_at_least(amax / largest)
    inverses = ((254 - exponents) << 23).view(torch.float32)
    return scale_blocks(blocks, inverses), exponents.to(torch.uint8).view(torch.float8_e8m0fnu)


@torch.no_grad()
def mxfp8_quantize(x, rounding):
    scaled, scales = mx_scaled(x, 448, 8, rounding)
    return saturate_to_fp8(scaled), scales


@torch.no_grad()
def mxfp8_dequantize(x, scales):
    return scale_blocks(x.float(), decode_e8m0(scales)).bfloat16()


@torch.no_grad()
def mxfp4_quantize(x, rounding):
    scaled, scales = mx_scaled(x, 6, 2, rounding)
    return encode_fp4(scaled), scales


@torch.no_grad()
def mxfp4_dequantize(packed, scales):
    return scale_blocks(decode_fp4(packed), decode_e8m0(scales)).bfloat16()


@torch.no_grad()
def nvfp4_quantize(x, global_scale):
    blocks = x.float().reshape(len(x), -1, 16)
    scales = saturate_to_fp8(global_scale * (blocks.abs().amax(-1) * (1 / 6)))
    inverses = torch.where(scales.float() == 0, 0.0, global_scale / scales.float())
    rows, columns = scales.shape
    swizzled = x.new_zeros(rows + -rows % 128, columns + -columns % 4, dtype=torch.uint8)
    swizzled.view(-1)[swizzled_offsets(rows, columns, x)] = scales.view(torch.uint8)
    return encode_fp4(scale_blocks(blocks, inverses)), swizzled.view(torch.float8_e4m3fn)


def load_nvfp4(packed, swizzled):
    offsets = swizzled_offsets(len(packed), packed.shape[1] // 8, packed)
    return scale_blocks(decode_fp4(packed), swizzled.float().flatten()[offsets])


@torch.no_grad()
def nvfp4_dequantize(packed, scales, global_scale):
    return (load_nvfp4(packed, scales) * global_scale.reciprocal()).bfloat16()


def tiled_dot(a, b):
    """a @ b.T, 128 terms at a time."""
    return sum(x.float() @ y.float().T for x, y in zip(a.split(128, 1), b.split(128, 1)))


@torch.no_grad()
def nvfp4_gemm(a, b, block_scale_a, block_scale_b, alpha):
    total = tiled_dot(load_nvfp4(a, block_scale_a), load_nvfp4(b, block_scale_b))
    return (total * alpha).bfloat16()


def pack_awq(codes):
    packed = torch.zeros_like(codes[:, ::8], dtype=torch.int32)
    for column, shift in enumerate(AWQ_SHIFTS):
        packed |= codes[:, column::8].int() << shift
    return packed


def unpack_awq(packed):
    return torch.stack([packed >> shift & 15 for shift in AWQ_SHIFTS], -1).flatten(1)


@torch.no_grad()
def awq_quantize(weight, group_size):
    parts = []
    for tile in weight.T.float().split(group_size):
        low, high = tile.aminmax(dim=0, keepdim=True)
        scale = (high - low).clamp(min=1e-5) / high.new_tensor(15.0)
        zero = (-low / scale).round().clamp(0, 15)
        parts.append((((tile / scale).round() + zero).clamp(0, 15), scale, zero))
    codes, scales, zeros = map(torch.cat, zip(*parts))
    return pack_awq(codes), scales.to(weight.dtype), pack_awq(zeros)


@torch.no_grad()
def awq_dequantize(qweight, scales, qzeros):
    group = arange(len(qweight), qweight) // (len(qweight) // len(scales))
    return (unpack_awq(qweight) - unpack_awq(qzeros)[group]).to(scales.dtype) * scales[group]


@torch.no_grad()
def awq_gemm(x, qweight, scales, qzeros):
    return tiled_dot(x, awq_dequantize(qweight, scales, qzeros).T).to(x.dtype)


@torch.no_grad()
def scaled_mm(a, b, scale_a, scale_b, bias):
    out = scale_a * (scale_b * tiled_dot(a, b))
    return (out if bias is None else out + bias.float()).bfloat16()


@torch.no_grad()
def fp8_block_gemm(a, b, a_scales, b_scales):
    by_column = b_scales[arange(len(b), b) // 128]
    total = torch.zeros(len(a), len(b), dtype=torch.float32, device=a.device)
    for i, (x, y) in enumerate(zip(a.split(128, 1), b.split(128, 1))):
        total += x.float() @ y.float().T * a_scales[:, i, None] * by_column[:, i]
    return total.bfloat16()
