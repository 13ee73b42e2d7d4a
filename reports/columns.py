"""The heading and format of each figure that several tables show."""

from functools import partial

from resgat.reports.blocks import Columns
from resgat.reports.formats import number, percent, span, three_places

PORTFOLIO: Columns = {
    "final_nav": ("Final NAV", three_places),
    "annual_return": ("Annual return", percent),
    "sharpe": ("Sharpe", number),
    "max_drawdown": ("Max drawdown", percent),
    "annual_excess": ("Annual excess", percent),
    "annual_excess_over_index": ("Over the index", percent),
    "tracking_error": ("Tracking error", percent),
    "information_ratio": ("IR", number),
    "excess_drawdown": ("Excess drawdown", percent),
    "monthly_win_rate": ("Monthly win rate", partial(percent, digits=0)),
    "turnover": ("Daily turnover", percent),
}
SIGNAL: Columns = {
    "ic": ("IC", three_places),
    "rank_ic": ("Rank IC", three_places),
    "rank_ic_interval": ("95% interval", partial(span, show=three_places)),
    "rank_icir": ("Rank ICIR", number),
    "rank_ic_t": ("t-statistic", partial(number, digits=1)),
    "spread_gross": ("Gross spread", percent),
    "spread_net": ("Net spread", percent),
}


def only(*keys: str) -> Columns:
    return {key: {**PORTFOLIO, **SIGNAL}[key] for key in keys}
