"""Every finding about the data, by its code."""

from resgat.core.messages import message

# Page one of a report shows these.
FLATTERING = {
    "no_members": message(
        "No members.csv: every stock with a bar is a member. If all are survivors, returns are flattered."
    ),
    "members_without_bars": message(
        "{count} members have no bars, such as {symbol}. If they are the ones that failed, returns are flattered."
    ),
    "no_delistings": message(
        "No stock's bars end before the data does. Delisted ones seem to be missing, which flatters returns."
    ),
    "no_leavers": message("No member ever leaves. If the list is today's, it is hindsight, which flatters returns."),
    "undated_industries": message("Undated industries stand for every day. That is hindsight, and flatters returns."),
    "files_unread": message(
        "{count} files could not be read, such as {file}. If theirs are the stocks that failed, returns are flattered."
    ),
    "stretches_set_aside": message(
        "{count} rows ({share}) are set aside. {stocks} stocks lose a stretch or a large move, such as {symbol} from "
        "{date}. That may flatter returns."
    ),
    "screen_on_gaps": message(
        "The screen passes over stocks that lack a value, and that lack predicts the future. It may flatter returns."
    ),
    "no_st_flags": message(
        "No is_st or name: ST stocks get the ordinary price limit, so some blocked orders are missed."
    ),
    "early_stamp_duty": message("Days before {date} pay that date's stamp duty, which is less than was then due."),
}
OTHERS = {
    "gaps_predict_delisting": message(
        "Of the stocks that lack {name}, {without} were later delisted, against {others} of the rest. That is "
        "hindsight. Models do not see it unless factors.missing is keep, or a formula fills the gap."
    ),
    "gaps_predict_returns": message(
        "Stocks that lack {name} went on to return {gap} a year against the rest. That may be hindsight. "
        "Models do not see it unless factors.missing is keep, or a formula fills the gap."
    ),
    "dated_by_period": message("The column '{name}' is dated by quarter ends, and cannot be used. Add ann_date."),
    "weights_missing": message("The official weights do not cover {count} days, up to {date}. Float caps stand in."),
    "weights_in_percent": message("Index weights were in percent, and are stored as fractions."),
    "restricted_unknown": message("{count} symbols of the restricted list {file} have no bars, such as {symbol}."),
    "no_amount": message("No amount: VWAP is the mean of high, low and close."),
    "no_adjustment": message("No adj_factor or pre_close: prices are taken as free of splits and dividends."),
    "no_float_cap": message("No float_cap: total_cap stands in for it."),
    "no_total_cap": message("No total_cap: float_cap stands in for it."),
    "no_caps": message(
        "No market caps: the universe is equally weighted, and nothing is neutralised or weighted by size."
    ),
    "no_industries": message("No industries: all stocks form one group."),
    "missing_industry_level": message(
        "Not every industry level is given: a missing one takes the next coarser, or is one group."
    ),
    "no_index": message("No benchmark.csv: there is no index to compare with."),
    "missing_caps": message(
        "{count} bars have no market cap, such as {symbol} on {date}. The last known, or the mean, stands in."
    ),
    "missing_days": message("{count} trading days have no bar at all, such as {date}."),
    "thin_days": message("Under half of the members have a bar on {count} days, such as {date}."),
    "long_gaps": message("{count} gaps in a stock's bars last 60 days or more, such as {symbol} to {date}."),
    "adjusted_prices": message(
        "{count} stocks have adjusted prices only. Their levels are kept out of factors, limits and lots."
    ),
    "implausible_returns": message(
        "{count} returns are beyond the price limit or as large as a split, such as {symbol} on {date}."
    ),
    "outside_range": message("{count} bars open or close outside their range, such as {symbol} on {date}."),
    "odd_vwap": message("{count} bars have an amount / volume outside their range, such as {symbol} on {date}."),
    "missing_rows": message(
        "{count} previous closes are above the last bar, such as {symbol} on {date}: rows seem to be missing."
    ),
    "codes_joined": message("{count} codes are joined with their company's newer one, such as {symbol} with {new}."),
    "tickers_reused": message(
        "{count} tickers went to another company, such as {symbol} after {date}. The two are kept apart."
    ),
    "rows_set_aside": message(
        "{count} rows ({share}) are set aside, such as {symbol} on {date}. They are single days, which count as halts "
        "and can hardly flatter."
    ),
    "returns_by_rule": message(
        "{count} returns rest on a rule, where the evidence conflicts or rows may be missing, such as {symbol} on "
        "{date}."
    ),
    "dividends_lost": message(
        "Nothing shows the ex-dates on {bars} bars of {count} stocks, such as {symbol}. Dividends are lost."
    ),
    "no_ex_dates": message(
        "The previous close shows no ex-date for years in {count} stocks, such as {symbol} from {date}. "
        "Dividends are lost."
    ),
    "basis_unknown": message(
        "This vendor restates prices by default, and {count} stocks, such as {symbol}, show no sign of it. They are "
        "taken as traded. If they are not, import them into a new folder with --prices."
    ),
    "not_stocks": message("{count} funds, bonds or B-shares are left out: {names}."),
    "files_left_out": message(
        "{count} files are left out, such as {file}: they are no tables, or lists that may not be of members."
    ),
    "files_kept": message("Your own files are kept as {names}."),
    "indices_among_bars": message("These are indices, and are not ranked: {names}."),
    "stray_days": message(
        "A few stray bars fall on {count} days when the exchange was closed, such as {date}. They are left out."
    ),
    "vendor_lacks_stocks": message("{source} has no bars for {count} stocks, such as {symbol}."),
    "indices_left_out": message(
        "These indices are left out: {names}. To compare with one, import it with --benchmark."
    ),
    "industries_begin_late": message("Industries are known only from {date}. Earlier days go without."),
    "empty_files": message("{count} files hold no rows, such as {file}."),
    "no_dividends": message(
        "Nothing shows the ex-dates of {count} stocks, such as {symbol} from {date}. Dividends are lost."
    ),
    "partial_bars": message("{count} rows lack a price, and count as days without trading."),
    "units_converted": message(
        "{count} stocks were in lots or thousands by their amount / volume and are converted, such as {symbol}."
    ),
    "prices_recovered": message(
        "{count} stocks were adjusted by ratio, such as {symbol}. Traded prices are estimated from amount / volume."
    ),
    "memberships_end": message(
        "Every membership ends by {date}, so later bars are left out. Leave a current one's end empty."
    ),
    "stocks_drawn": message("Only these stocks are traded, drawn by seed {seed}: {symbols}."),
    "column_shadowed": message(
        "The column '{name}' is not used: in formulas that name is a built-in input. Rename it to use it."
    ),
    "index_too_short": message("benchmark.csv does not cover the test: there are no figures against the index."),
    "days_not_rebalanced": message(
        "Hardly any member has a bar on {count} days, such as {date}. They are not rebalanced on."
    ),
    "scores_unknown_symbols": message("{count} symbols of {file} have no bars and are left out, such as {symbol}."),
    "scores_left_out": message("{count} of {total} scores are left out: they are not for a member that traded then."),
    "scores_begin_late": message("{file} has no score before {date}: until then the account holds cash."),
}
