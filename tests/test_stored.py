"""Results pickled by a release must open in every later one. Never regenerate these files."""

import pickle
from pathlib import Path

import numpy as np
import pytest


def test_format_1_opens_whole():
    # The maximum likelihood estimate from 10 successes in 25 trials.
    stored = pickle.loads((Path(__file__).parent / "stored" / "format_1.pickle").read_bytes())
    fit, se = stored["fit"], np.sqrt(0.4 * 0.6 / 25)
    assert fit.params["p"] == pytest.approx(0.4)
    assert fit.with_cov("model").se["p"] == pytest.approx(se)
    assert fit.loglik == pytest.approx(10 * np.log(0.4) + 15 * np.log(0.6))
    assert "lower 95%" in str(fit)
    assert stored["delta"].se == pytest.approx(2 * se)
    assert stored["test"].statistic == pytest.approx((0.1 / se) ** 2)
    draws = stored["bootstrap"].replicates
    assert stored["bootstrap"].se["p"] == pytest.approx(draws.std(ddof=1))
