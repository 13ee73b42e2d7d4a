"""What can be said of the best of several variants or runs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from resgat.backtest.selection import FALSE_ALARMS, MIN_DAYS
from resgat.reports.render.formats import number, percent
from resgat.reports.render.language import listed, tr

NAMED = 8


def verdict(choice: Mapping[str, Any], name: Callable[[int], str]) -> Iterator[str]:
    """`choice` is as `Choice.stored` gives it."""
    best, tied = name(choice["best"]), choice["tied"]
    if choice["days"] < MIN_DAYS:
        yield tr("With fewer than {n} days in common, none can be told from another.", n=MIN_DAYS)
        return
    if choice["distinct"] == 1:
        yield tr("All have the same returns, so there is nothing to choose.")
    elif choice["winner"]:
        yield tr("{best} is the winner: its net excess return is above every other's beyond chance.", best=best)
    else:
        more = [tr("{n} more", n=len(tied) - NAMED)] if len(tied) > NAMED else []
        others = listed([*map(name, tied[:NAMED]), *more])
        yield tr("No winner: {best} earned the most, but cannot be told from {others}.", best=best, others=others)
    if 1 < choice["distinct"] < choice["variants"]:
        yield tr("Some have the same returns, and count as one. That leaves {n}.", n=choice["distinct"])
    yield tr(
        "{best} earned a net excess of {excess} a year. After allowing for the choice, it is worth {worth}.",
        best=best,
        excess=percent(choice["annual_excess"]),
        worth=percent(choice["worth"]),
    )
    if choice["luck"] < FALSE_ALARMS:
        yield tr("Allowing for the number tried, the benchmark is beaten beyond chance (p = {p}).", p=_p(choice))
    else:
        yield tr("Allowing for the number tried, none beats the benchmark beyond chance (p = {p}).", p=_p(choice))


def verdict_note() -> str:
    return tr(
        "Ties are the 95% model confidence set, and the test against the benchmark is Hansen's of superior predictive "
        "ability. Worth after the choice is what the best on a random half of the months earned on the other half, "
        "averaged over many halves. None allows for what was tried elsewhere on the same days."
    )


def _p(choice: Mapping[str, Any]) -> str:
    return number(choice["luck"], 3)
