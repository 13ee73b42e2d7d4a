"""The heading and format of each figure that several tables show."""

from functools import partial

from resgat.core.messages import message
from resgat.reports.render.blocks import Columns
from resgat.reports.render.formats import number, percent, span, three_places

PORTFOLIO: Columns = {
    "final_nav": (message("Final NAV"), three_places),
    "annual_return": (message("Annual return"), percent),
    "sharpe": (message("Sharpe"), number),
    "max_drawdown": (message("Max drawdown"), percent),
    "annual_excess": (message("Annual excess"), percent),
    "annual_excess_over_index": (message("Over the index"), percent),
    "tracking_error": (message("Tracking error"), percent),
    "information_ratio": (message("IR"), number),
    "excess_drawdown": (message("Excess drawdown"), percent),
    "monthly_win_rate": (message("Monthly win rate"), partial(percent, digits=0)),
    "turnover": (message("Daily turnover"), percent),
}
SIGNAL: Columns = {
    "ic": (message("IC"), three_places),
    "rank_ic": (message("Rank IC"), three_places),
    "rank_ic_interval": (message("95% interval"), partial(span, show=three_places)),
    "rank_icir": (message("Rank ICIR"), number),
    "rank_ic_t": (message("t-statistic"), partial(number, digits=1)),
    "spread_gross": (message("Gross spread"), percent),
    "spread_net": (message("Net spread"), percent),
}


def only(*keys: str) -> Columns:
    return {key: {**PORTFOLIO, **SIGNAL}[key] for key in keys}
