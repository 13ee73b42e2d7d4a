"""Every flag of a night, by its code."""

from resgat.core.messages import message

FLAGS = {
    "factors_emptied": message("{count} factors are missing for many more stocks than at training, such as {factor}."),
    "factors_drifted": message("{count} factors have left the range that they had at training, such as {factor}."),
    "ic_decay": message("The Rank IC of the last 20 scored days is {recent}, below the usual {low}."),
    "caught_up": message("This night was caught up later. Its orders are for the record only."),
    "no_cash": message("The holdings give no cash, so purchases are paid by sales alone."),
    "unknown_holdings": message("{count} holdings have no bars and are left alone, such as {symbol}."),
    "calendar_ending": message("The exchange calendar ends on {date}. Upgrade the package exchange-calendars."),
    "missing_session": message("The data has no bars for the session of {date}."),
    "old_holdings": message("The holdings were saved before the session of {date}."),
    "config_changed": message("The config or resgat has changed since the last night, and the strategy with it."),
    "adjusted_orders": message("The prices are adjusted. They are right only if adjusted to the latest day."),
    "late": message("The session of {date} has already opened."),
}
