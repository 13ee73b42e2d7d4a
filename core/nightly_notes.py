"""Every flag of a night, and every doubt about a real account, by its code."""

from resgat.core.messages import message

DOUBTS = {
    "value_differs": message("{place}: {shares} shares of {symbol} at {price} are not worth {value}."),
    "price_far_off": message("{place}: it values {symbol} at {price} a share, and the close was {close}."),
    "code_cut": message("{place}: the code has lost its zeros, so it may be {symbol} or a Hong Kong stock."),
    "leave_alone_unknown": message("{written} is to be left alone, and is unknown. It may mean the holding {symbol}."),
    "total_differs": message("The holdings add up to {listed}, and the file gives a total of {total}."),
    "prices_old": message("The holdings' prices are the closes of {date}."),
    "holdings_dated": message("The holdings are dated {date}, and the session is {session}."),
    "holdings_early": message("The holdings were saved before the close of {date}."),
    "other_account": message("The holdings are of the account {account}, where {before} was expected."),
    "record_too_old": message("The last holdings are of {date}, too long ago to compare."),
    "shares_unexplained": message("{held} shares of {symbol} are held, and no order leads there from {expected}."),
    "shares_against_fills": message("{held} shares of {symbol} are held, and the fills lead to {expected}."),
    "cash_unexplained": message("The cash is {cash}, and the trades lead to about {expected}."),
    "fills_of_other_days": message("The last fills are of {date}, and the session is {session}."),
    "fill_outside": message("{place}: {symbol} did not trade at {price} on {date}."),
    "ex_date_unknown": message("{symbol} went ex rights on terms that the data does not give. Give the holdings."),
}
FLAGS = DOUBTS | {
    "factors_emptied": message("{count} factors are missing for many more stocks than at training, such as {factor}."),
    "factors_drifted": message("{count} factors have left the range that they had at training, such as {factor}."),
    "ic_decay": message("The Rank IC of the last 20 scored days is {recent}, below the usual {low}."),
    "caught_up": message("This night was caught up later. Its orders are for the record only."),
    "no_cash": message("The holdings give no cash, so purchases are paid by sales alone."),
    "unknown_holdings": message("{count} holdings have no bars and are left alone, such as {symbol}."),
    "locked_shares": message("Frozen shares are not sold, such as those of {symbol}. Holdings with any: {count}."),
    "accepted": message("The account was accepted as given. Doubts about it: {count}."),
    "nothing_filled": message("None of the last orders was filled. Check that the holdings are today's."),
    "unordered_fills": message("Fills go beyond the orders or their limit prices, as in {symbol}. In all: {count}."),
    "prices_differ": message("The holdings' prices are not the data's closes. One was saved before the close."),
    "holdings_derived": message("No holdings were given. They were worked out from the last ones and the fills."),
    "corrected": message("The data has changed since this night was first issued. These orders replace the earlier."),
    "data_changed": message("The data of this night has changed since. Its orders are for the record only."),
    "calendar_ending": message("The exchange calendar ends on {date}. Upgrade the package exchange-calendars."),
    "missing_session": message("The data has no bars for the session of {date}."),
    "old_holdings": message("The holdings were saved before the session of {date}."),
    "config_changed": message("The config or resgat has changed since the last night, and the strategy with it."),
    "adjusted_orders": message("The prices are adjusted. They are right only if adjusted to the latest day."),
    "late": message("The session of {date} has already opened."),
}
