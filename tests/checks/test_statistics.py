"""The bounds behind the distribution tests hold."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from opfuzz._checks.sample.distributions.events import events
from opfuzz._checks.sample.distributions.independence import independence
from opfuzz._core.coverage import rate_ruled_out, trials_to_rule_out


def event(hits, trials, probability):
    mean = np.array([trials * probability])
    return events(np.array([hits]), trials, mean, mean, 0.0, lambda _: "{}")


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(1e-6, 1 - 1e-6))
def test_surprise_never_overstates_how_rare_a_count_is(trials, share, probability):
    hits, binomial = round(share * trials), stats.binom(trials, probability)
    tail = min(binomial.cdf(hits), binomial.sf(hits - 1))
    _, surprise = event(hits, trials, probability).most_surprising()
    assert tail <= math.exp(-surprise) * (1 + 1e-6) + 1e-300


@given(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=40), st.floats(1e-6, 0.5))
def test_the_level_holds_where_each_trial_has_its_own_probability(probabilities, level):
    masses = np.ones(1)
    for probability in probabilities:
        masses = np.convolve(masses, [1 - probability, probability])
    trials, mean = len(probabilities), np.mean(probabilities)
    alarms = [event(hits, trials, mean).p_value() < level for hits in range(trials + 1)]
    assert masses[alarms].sum() <= level


@given(st.lists(st.integers(1, 9), max_size=3), st.integers(2, 50), st.integers(0, 99))
def test_independent_draws_move_together_half_of_the_time(shape, categories, seed):
    draws = np.random.default_rng(seed).integers(categories, size=(400, *shape))
    assert independence(draws)["independence"].most_surprising()[1] < 15


@given(st.floats(1e-12, 0.9))
def test_the_draws_for_a_rate_rule_that_rate_out(rate):
    trials = trials_to_rule_out(rate)
    assert rate_ruled_out(trials) <= rate * (1 + 1e-9)
    assert rate_ruled_out(trials - 1) >= rate * (1 - 1e-9)


def test_five_million_draws_rule_out_one_in_a_million():
    assert f"{rate_ruled_out(5_200_000):.2g}" == "8.9e-07"
