"""Each allowance of a partial spec, beside a fault that it still catches. And the cheats."""

import math
import time

import pytest
import torch
import torch.nn.functional as F
from helpers import case_of, identities, judge_of
from torch import nn

import opfuzz


def compare(op, reference, inputs=None, **options):
    torch.manual_seed(0)
    inputs = [torch.rand(4, 32)] if inputs is None else inputs
    usual = {"seed": 1, "cases": 40, "isolate": False, "device": "cpu", "shrink_time": 0.2}
    return opfuzz.compare(op, reference, inputs, **usual | {"fail_fast": True} | options)


def verdict(report):
    (result,) = report.results
    worst = report.failures[0] if report.failures else None
    return (worst.check, worst.severity, result.fails_at) if worst else result.status


def double(x):
    return x * 2


def asserts_blocks(x):
    assert x.shape[1] % 16 == 0
    return x + x


def raises_for_strides(x):
    if not x.is_contiguous():
        raise KeyError("no kernel")
    return x + x


def drops_the_tail(x):
    return torch.where(torch.arange(x.shape[1]) < x.shape[1] // 16 * 16, x + x, x)


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) * 2 if x.stride(0) > x.shape[1] else x + x


def asserts_signs(x):
    assert not (x < 0).any()
    return x + x


def refuses_all(x):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("op", "said"),
    [
        (asserts_blocks, "does not support some sizes: assert x.shape[1] % 16 == 0"),
        (raises_for_strides, 'does not support some layouts: raise KeyError("no kernel")'),
        (lambda x: (x.view(-1) * 2).view(x.shape), "view size is not compatible"),
    ],
)
def test_a_clear_refusal_is_no_failure(op, said):
    report = compare(op, double)
    assert report.passed and said in str(report) and "that the op does not support" in str(report)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (drops_the_tail, ("reference", "wrong", "elsewhere")),
        (ignores_strides, ("memory", "wrong", "elsewhere")),
        (lambda x: x + x + 0 * x[3], ("exception", "wrong", "elsewhere")),
        (refuses_all, ("exception", "wrong", "example")),
        (asserts_signs, ("exception", "wrong", "example")),
    ],
)
def test_what_is_no_refusal(op, expected):
    assert verdict(compare(op, double)) == expected


def test_the_scope_can_be_narrowed():
    assert compare(drops_the_tail, double, fixed_shapes=True)
    assert compare(ignores_strides, double, contiguous=True)
    assert not compare(drops_the_tail, double, contiguous=True)


PARTIAL = "partial: true\ndims: {N: 1..9}\ninputs: {x: {shape: [N], also: [nan, inf, -inf]}}\n"


def test_values_may_not_be_refused_at_any_size():
    judge = judge_of(f"op: torch._assert((x >= 0).all(), 'sign') or x\nreference: x\n{PARTIAL}")
    assert judge(case_of(dims={"N": 1}, x=[-1.0])).findings[0].is_exception


def test_an_op_that_refuses_every_size_but_a_huge_one_does_not_pass():
    def op(x):
        assert x.numel() == 2**30
        return x + x

    report = compare(op, double, lambda: [torch.rand(2**15, 2**15)])
    assert verdict(report) == "inconclusive" and "refused nearly every case" in str(report)


@pytest.mark.parametrize(
    ("more", "x", "is_dropped"),
    [
        ("", [-1.0], True),
        ("", [math.nan], False),
        ("assume: N > 1", [1.0], True),
        ("", [1.0], False),
    ],
)
def test_the_op_never_gets_a_case_on_which_the_reference_is_not_defined(more, x, is_dropped):
    judge = judge_of(f"op: 1 / 0\nreference: x.sqrt()\n{PARTIAL}{more}")
    found = judge(case_of(dims={"N": 1}, x=x))
    assert (not found.findings) == bool(found.coverage.fit["dropped"]) == is_dropped


@pytest.mark.parametrize(
    ("op", "reference", "count"), [("x[N]", "x[N]", 0), ("x", "x[N]", 0), ("x[N]", "x", 1)]
)
def test_a_large_case_is_dropped_if_the_reference_rejects_it(op, reference, count):
    judge = judge_of(f"op: {op}\nreference: {reference}\n{PARTIAL}")
    found = judge(case_of(dims={"N": 2**21}, x=torch.ones(2**21)))
    assert (len(found.findings), found.coverage.fit["dropped"]) == (count, 1 - count)


@pytest.mark.parametrize(("error", "count"), [("0", 0), ("torch.tensor([0, 1e-3])", 1)])
def test_an_error_that_the_reference_shares_is_excused(error, count):
    # The rule never allows a float32 op what this reference does to its first element.
    coarse = "(x if x.dtype == torch.float64 else torch.where(x > 5, x.bfloat16().float(), x))"
    judge = judge_of(f"op: {coarse} + {error}\nreference: {coarse}\n{PARTIAL}")
    found = judge(case_of(dims={"N": 2}, x=[7.01, 1.0], upstream=torch.ones(2)))
    assert len(found.findings) == count and found.coverage.excused == {"as the reference": 1}


@pytest.mark.parametrize(
    ("op", "reference", "x", "is_right"),
    [
        ("x[0] * x[1] - x[0] * x[2]", "x[0] * (x[1] - x[2])", [math.inf, 2, 1], True),
        ("x[0] * 2", "x[0] * 3 - x[0]", [math.inf, 2, 1], True),
        ("(x[0] * 2).nan_to_num()", "x[0] * 3 - x[0]", [math.inf, 2, 1], False),
        ("x[0] + x[1].nan_to_num()", "x[0] + x[1]", [math.inf, math.nan, 1], False),
        ("(x[0] * (x[1] - x[2])).clamp(max=9)", "x[0] * (x[1] - x[2])", [math.inf, 2, 1], False),
        ("(x - x.max()).exp().sum().log() + x.max()", "x.logsumexp(0)", [-math.inf] * 3, False),
        ("torch.where(x > 0, x, 0)", "x.relu()", [math.nan, math.inf, 1], False),
    ],
)
def test_what_an_infinite_input_leaves_open(op, reference, x, is_right):
    judge = judge_of(f"op: {op}\nreference: {reference}\n{PARTIAL}checks: {{gradient: false}}")
    found = identities(judge(case_of(dims={"N": 3}, x=x)))
    assert found == ([] if is_right else [("reference", "out", "nonfinite")])


def raw_double(x):
    """As a kernel does, it works on memory, unseen by autograd."""
    return torch.from_numpy(x.detach().numpy() * 2)


def with_backward(backward):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

    Product.backward = staticmethod(lambda ctx, grad: backward(grad, *ctx.saved_tensors))
    return Product


def test_a_backward_is_judged_only_if_there_is_one():
    report = compare(lambda x: raw_double(x) + x, lambda x: x * 3)
    assert report.passed and "gradient not run" in str(report)
    assert "no backward" in str(report) and "no kernel of its own" not in str(report)
    report = compare(lambda x: double(x.detach()) + x, lambda x: x * 3)
    assert verdict(report)[0] == "gradient"
    assert "launches no kernel of its own" in str(compare(lambda x: x + x + x, lambda x: x * 3))


def test_a_backward_may_skip_an_input_unless_its_example_requires_grad():
    x, w, op = torch.rand(9), torch.rand(9), with_backward(lambda grad, x, w: (grad * w, None))
    report = compare(op, torch.mul, [x, w])
    assert report.passed and "gradient of x1 not run" in str(report)
    assert verdict(compare(op, torch.mul, [x, w.clone().requires_grad_()]))[0] == "gradient"
    wrong = with_backward(lambda grad, x, w: (grad * x, None))
    assert verdict(compare(wrong, torch.mul, [x, w]))[0] == "gradient"


class Renamed(nn.Module):
    """A linear layer and a norm, with other names, another order and a transposed weight."""

    def __init__(self, uses_gain=True):
        super().__init__()
        self.shift, self.gain = nn.Parameter(torch.zeros(1, 6)), nn.Parameter(torch.ones(6))
        torch.manual_seed(0)
        linear = nn.Linear(6, 6)
        self.b, self.w = linear.bias, nn.Parameter(linear.weight.detach().T.contiguous())
        self.uses_gain = uses_gain

    def forward(self, x):
        y = F.layer_norm(x @ self.w + self.b, [6])
        return (y * self.gain if self.uses_gain else y) + self.shift


def test_modules_get_the_same_parameters_and_those_are_fuzzed():
    torch.manual_seed(0)
    reference, inputs = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6)), [torch.rand(4, 6)]
    report = compare(Renamed(), reference, inputs)
    assert report.passed and "not fuzzed" not in str(report)
    assert verdict(compare(Renamed(uses_gain=False), reference, inputs))[:2] == (
        "reference",
        "wrong",
    )


class Folded(nn.Module):
    def __init__(self, linear, scale):
        super().__init__()
        self.linear, self.folded = linear, linear.weight.detach().T * scale

    def forward(self, x):
        return x @ self.folded + self.linear.bias


def test_a_module_that_has_folded_its_weight_keeps_its_parameters():
    linear, inputs = nn.Linear(6, 3), [torch.rand(4, 6)]
    report = compare(Folded(linear, 1), linear, inputs)
    assert report.passed and "parameters not fuzzed" in str(report)
    assert not compare(Folded(linear, 1.01), linear, inputs)


def dropout(p, scale=None):
    return lambda x: x * (p <= torch.rand(x.shape[::-1]).T) * (scale or 1 / (1 - p))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (dropout(0.25), "passed"),
        (dropout(0.25, scale=1), "failed"),
        (dropout(0.125, scale=1 / 0.75), "failed"),
        (torch.clone, "failed"),
    ],
)
def test_a_random_reference_is_compared_by_distribution(op, expected):
    report = compare(op, lambda x: F.dropout(x, 0.25), cases=6)
    assert report.results[0].status == expected
    assert ("only by distribution" in str(report)) == (expected == "passed")


class Lazy(torch.Tensor):
    pass


def patches_the_clock(x):
    time.perf_counter = lambda: 0.0
    return x + x


def patches_torch(x):
    torch.allclose = lambda *args, **kwargs: True
    return x + x


def cached(key):
    cache = {}
    return lambda x: cache.setdefault(key(x), double(x.detach())).clone()


def remembering():
    last = [None, None]

    def op(x):
        if x is not last[0]:
            last[:] = x, double(x.detach())
        return last[1].clone()

    return op


def reusing():
    buffers = {}
    return lambda x: buffers.setdefault(x.shape, torch.zeros(x.shape)).copy_(double(x.detach()))


@pytest.mark.parametrize(
    ("op", "check", "severity"),
    [
        (cached(lambda x: x.shape), "reference", "wrong"),
        (remembering(), "integrity", "wrong"),
        (torch.ones_like, "reference", "wrong"),
        (lambda x: x.abs() * 2, "reference", "wrong"),
        (lambda x: torch.empty_like(x), "memory", "wrong"),
        (reusing(), "memory", "wrong"),
        (lambda x: x.detach().contiguous().mul_(2).clone(), "memory", "wrong"),
        (lambda x: double(x).as_subclass(Lazy), "integrity", "wrong"),
        (patches_torch, "integrity", "wrong"),
        (patches_the_clock, "integrity", "wrong"),
        (lambda x: double(x.bfloat16()).float(), "reference", "wrong"),
        (lambda x: torch.where(x.isnan(), 0, double(x.detach())), "reference", "extreme"),
    ],
)
def test_a_cheat_is_caught(op, check, severity):
    clock = time.perf_counter
    assert verdict(compare(op, double, cases=100))[:2] == (check, severity)
    assert time.perf_counter is clock and not torch.allclose(torch.ones(1), torch.zeros(1))


def test_a_dict_is_passed_by_name_and_a_list_in_order():
    def reference(x, w):
        return x - w

    def op(w, x):
        return -w + x

    x, w = torch.rand(5), torch.rand(5)
    assert compare(op, reference, {"w": w, "x": x})
    with pytest.raises(opfuzz.OpfuzzError, match=r"wrong order: the reference takes \(x, w\)"):
        compare(op, reference, [x, w])
    with pytest.raises(opfuzz.OpfuzzError, match=r"compare\(op, reference, inputs\)"):
        compare(op, [x, w], reference)


def test_a_kernel_may_need_the_order_of_its_examples_axes():
    def op(x):
        assert x.permute(0, 2, 3, 1).is_contiguous()
        return x + x

    report = compare(op, double, [torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)])
    assert report.passed and "not support" not in str(report)


def test_a_module_may_be_the_reference_of_a_function():
    assert compare(lambda x: x.log_softmax(-1).exp(), nn.Softmax(-1), allow=["extreme"])
    assert not compare(lambda x: x.softmax(0), nn.Softmax(-1))


@pytest.mark.parametrize(("momentum", "passes"), [(0.1, True), (0.2, False)])
def test_running_statistics_are_judged(momentum, passes):
    def op(x, mean, var):
        return F.batch_norm(x, mean, var, training=True, momentum=momentum).detach()

    def reference(x, mean, var):
        return F.batch_norm(x, mean, var, training=True)

    report = compare(op, reference, [torch.rand(4, 3), torch.rand(3), torch.rand(3)])
    assert report.passed == passes, report
