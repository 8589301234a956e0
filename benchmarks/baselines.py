"""The two tests that people write by hand, for the zoo's ops. Each returns whether it failed."""

import hypothesis
import torch
from hypothesis import strategies as st

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}

# The largest sizes, and how to make inputs from a source of random tensors and such sizes.
INPUTS = {
    "attention": ((256, 256, 64), lambda r, n, s, d: (r(2, n, d), r(2, s, d), r(2, s, d), _flag())),
    "cross_entropy": ((64, 4096), lambda r, b, n: (r(b, n), torch.randint(n, (b,)))),
    "cumsum": ((16, 4096), lambda r, b, n: (r(b, n),)),
    "gather_rows": ((1024, 128, 1024), lambda r, v, d, m: (r(v, d), torch.randint(v, (m,)))),
    "layer_norm": ((128, 4096), lambda r, b, n: (r(b, n), r(n), r(n))),
    "logsigmoid": ((64, 512), lambda r, b, n: (r(b, n),)),
    "matmul": ((128, 4096, 128), lambda r, m, k, n: (r(m, k), r(k, n))),
    "rms_norm": ((128, 4096), lambda r, b, n: (r(b, n), r(n))),
    "searchsorted": ((4096, 256), lambda r, n, m: (r(n).sort().values, r(m), _flag())),
    "softmax": ((64, 4096), lambda r, b, n: (r(b, n),)),
    "topk": ((16, 4096), lambda r, b, n: (r(b, n), int(torch.randint(n, ())) + 1)),
}


def _flag():
    return bool(torch.randint(2, ()))


def _compare(name, op, reference, inputs, upstream, tolerance):
    """Values and gradients, against the reference in float64."""

    def run(function, cast):
        given = [cast(x) if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
        out = function(*given)
        out = out[0] if name == "topk" else out
        leaves = [x for x in given if torch.is_tensor(x) and x.requires_grad]
        # A hand-written test leaves out top-k's gradient, which ties make ambiguous.
        if not out.requires_grad or name == "topk":
            return [out]
        return [out, *torch.autograd.grad(out, leaves, upstream(out))]

    truths = run(reference, lambda x: x.double().requires_grad_())
    for got, truth in zip(run(op, lambda x: x.detach().requires_grad_()), truths):
        scale = float(truth.detach().abs().max())
        limits = {"rtol": tolerance, "atol": tolerance * max(scale, 1)} if tolerance else {}
        if not truth.is_floating_point():
            torch.testing.assert_close(got, truth)
        else:
            torch.testing.assert_close(got, truth.to(inputs[0].dtype), **limits)


def assert_close_fails(name, op, reference):
    """`randn` at two round shapes in three dtypes, `sum().backward()` and default tolerances."""
    largest, make = INPUTS[name]
    torch.manual_seed(0)
    try:
        for dtype in DTYPES:
            for divisor in (16, 4):
                sizes = [size // divisor for size in largest]
                inputs = make(lambda *shape, dtype=dtype: torch.randn(shape).to(dtype), *sizes)
                _compare(name, op, reference, inputs, torch.ones_like, None)
    except Exception:
        return True
    return False


def hypothesis_fails(name, op, reference, examples=300):
    """Any size, three scales, transposed inputs, random upstream gradients, scaled tolerances."""
    largest, make = INPUTS[name]

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(
        st.tuples(*(st.integers(1, size) for size in largest)),
        st.sampled_from(DTYPES),
        st.sampled_from([1.0, 0.01, 10.0]),
        st.booleans(),
        st.integers(0, 2**31),
    )
    def test(sizes, dtype, scale, transposed, seed):
        def random(*shape):
            x = (torch.randn(shape) * scale).to(dtype)
            return x.mT.contiguous().mT if transposed and x.dim() > 1 else x

        def upstream(out):
            generator = torch.Generator().manual_seed(seed)
            return torch.randn(out.shape, generator=generator).to(dtype).to(out.dtype)

        torch.manual_seed(seed)
        _compare(name, op, reference, make(random, *sizes), upstream, TOLERANCES[dtype])

    try:
        test()
    except Exception:
        return True
    return False
