"""Ops that go wrong only among many rows."""

import torch


def _scale(weight_gradient, input_gradient=lambda gradient: gradient):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, upstream):
            x, w = ctx.saved_tensors
            terms = upstream.to(torch.promote_types(x.dtype, torch.float32)) * x
            return input_gradient(upstream * w), weight_gradient(terms).to(w.dtype)

    return lambda x, w: Scale.apply(x, w)


def _without_row(values):
    return values.index_fill(0, torch.tensor(77 % len(values)), 0)


def _added_in_half(terms):
    total = torch.zeros_like(terms[0], dtype=torch.bfloat16)
    for row in terms:
        total += row.bfloat16()
    return total


right = _scale(lambda terms: terms.sum(0))
in_order = _scale(lambda terms: sum(terms.unbind()))
drops_a_row_of_x = _scale(lambda terms: terms.sum(0), _without_row)
drops_a_row_of_w = _scale(lambda terms: _without_row(terms).sum(0))
scales_w = _scale(lambda terms: terms.sum(0) * 1.001)
adds_in_half = _scale(_added_in_half)


def triples_a_column(x):
    x[:, 0] *= 3


def also_nudges_a_row(x):
    triples_a_column(x)
    x[77] *= 1 + 1e-7


def skips_a_row(x):
    out = torch.empty_like(x)
    out[:77], out[78:] = x[:77], x[78:]
    return out
