import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resgat.backtest import risk as module
from resgat.backtest.risk import RiskModels, estimate_risk, regress


@given(st.integers(0, 1000), st.integers(20, 60), st.integers(1, 5))
def test_the_regression_is_least_squares_on_styles_and_industries(seed, stocks, industries):
    rng = np.random.default_rng(seed)
    returns, styles = rng.standard_normal((4, stocks)), rng.standard_normal((stocks, 6))
    industry = rng.permutation(stocks) % industries
    exposures = np.column_stack([styles, np.eye(industries)[industry]])
    expected = np.linalg.lstsq(exposures, returns.T)[0].T
    factor_returns, residuals = regress(returns, styles, industry)
    assert_allclose(factor_returns, expected, atol=1e-9)
    assert_allclose(residuals, returns - expected @ exposures.T, atol=1e-9)


def test_the_risk_model_predicts_realised_risk_and_inverts_its_covariance(panel):
    rng, stocks = np.random.default_rng(0), np.flatnonzero(panel.in_universe[200])
    risk, bets = estimate_risk(panel, 200, stocks), rng.standard_normal((200, len(stocks)))
    covariance = risk.exposures @ risk.covariance @ risk.exposures.T + np.diag(risk.specific)
    predicted = np.sqrt(np.einsum("pi,ij,pj->p", bets, covariance, bets))
    assert 0.85 < np.mean((panel.returns[201:, stocks] @ bets.T).std(axis=0) / predicted) < 1.15
    assert_allclose([risk.deviation(bet) for bet in bets], predicted)
    assert_allclose(risk.solve(bets[0]), np.linalg.solve(covariance, bets[0]), rtol=1e-7)


def test_a_days_risk_is_estimated_once(panel, monkeypatch):
    days, models = [], RiskModels(panel, 120)
    monkeypatch.setattr(module, "estimate_risk", lambda _, day, stocks: days.append(day))
    for day in (200, 201, 200):
        models.on(day)
    assert days == [200, 201]
