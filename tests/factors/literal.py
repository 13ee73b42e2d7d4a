"""A slow, literal evaluator of docs/factors.md. It shares no parser, input or kernel with the engine."""

import ast
import re

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view


def f32(x):
    return np.asarray(x).astype(np.float32)


def holds(truth, *operands):
    return np.where(sum(np.isnan(x) for x in operands), np.nan, truth)


def as_python(formula):
    """`c ? a : b` inside brackets becomes the tuple (c, a, b)."""
    formula = f"({formula})".lower().replace("^", "**").replace("||", " or ").replace("&&", " and ")
    return ast.parse(re.sub(r"[?:]", ",", formula), mode="eval").body


class Literal:
    def __init__(self, bars, members):
        bars = bars.to_pandas()

        def wide(column):
            return bars.pivot(index="date", columns="symbol", values=column)

        close, factor = wide("close"), wide("adj_factor")
        factor = factor / factor.bfill().iloc[0]
        last = (close * factor).ffill()
        prices = {name: wide(name) for name in ("open", "high", "low", "close")} | {
            "vwap": wide("amount") / wide("volume")
        }
        inputs = {name: (price * factor).fillna(last) for name, price in prices.items()}
        inputs["volume"] = (wide("volume") / factor).fillna(last * 0)
        inputs["returns"] = last / last.shift() - 1
        inputs["traded_close"] = close.ffill()
        inputs["cap"], inputs["float_cap"] = wide("total_cap").ffill(), wide("float_cap").ffill()
        inputs["amount"] = wide("amount").fillna(last * 0)
        inputs["turnover"] = (wide("volume") * close / wide("float_cap")).fillna(last * 0)
        self.inputs = {name: frame.to_numpy() for name, frame in inputs.items()}
        self.inputs["listed_days"] = np.where(
            last.notna(), np.arange(len(last))[:, None], np.nan
        )  # Only its steps count.
        self.groups = {
            level: wide(level).ffill().fillna("").to_numpy() for level in ("sector", "industry", "subindustry")
        }
        member = pd.DataFrame(False, close.index, close.columns)
        for symbol, start, end in members.rows():
            member.loc[pd.Timestamp(start) : end and pd.Timestamp(end), symbol] = True
        self.traded = close.notna().to_numpy()
        self.in_universe = member.to_numpy() & self.traded

    def __call__(self, formula):
        with np.errstate(all="ignore"):
            return self.value(as_python(formula))[self.traded]

    def value(self, node):
        result = np.broadcast_to(self.visit(node), self.traded.shape).astype(float)
        return np.where(np.isinf(result), np.nan, result)

    def visit(self, node):
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name) if name.startswith("adv"):
                return self.value(as_python(f"sum(volume, {name[3:]}) / {name[3:]}"))
            case ast.Name(name):
                return self.inputs[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.BinOp(left, sign, right):
                x, y = self.value(left), self.value(right)
                results = {ast.Add: x + y, ast.Sub: x - y, ast.Mult: x * y, ast.Div: x / y, ast.Pow: x**y}
                return holds(results[type(sign)], x, y)
            case ast.Compare(left, [sign], [right]):
                x, y = f32(self.value(left)), f32(self.value(right))
                results = {
                    ast.Lt: x < y,
                    ast.Gt: x > y,
                    ast.Eq: x == y,
                    ast.LtE: x <= y,
                    ast.GtE: x >= y,
                    ast.NotEq: x != y,
                }
                return holds(results[type(sign)], x, y)
            case ast.BoolOp(sign, [left, right]):
                x, y = self.value(left), self.value(right)
                return holds((np.logical_or if isinstance(sign, ast.Or) else np.logical_and)(x, y), x, y)
            case ast.Tuple([condition, then, otherwise]):
                chosen = self.value(condition)
                return holds(np.where(chosen != 0, self.value(then), self.value(otherwise)), chosen)
            case ast.Call(ast.Name("indneutralize"), [operand, ast.Attribute(attr=level)]):
                return self.across("indneutralize", self.value(operand), self.groups[level])
            case ast.Call(ast.Name("rank" | "scale" | "peer_mean" as name), [operand]):
                return self.across(name, self.value(operand), self.groups["sector"])
            case ast.Call(ast.Name("peer_residual"), [x, y]):
                return self.peer_residual(self.value(x), self.value(y))
            case ast.Call(ast.Name("quantile"), [operand, ast.Constant(days), ast.Constant(share)]):
                return pd.DataFrame(self.value(operand)).rolling(days).quantile(share).to_numpy()
            case ast.Call(ast.Name(name), [*operands, ast.Constant(days)]) if name not in ("signedpower", "fill"):
                return self.along(name, int(days), *map(self.value, operands))
            case ast.Call(ast.Name(name), operands):
                functions = {"abs": np.abs, "sign": np.sign, "log": np.log, "sqrt": np.sqrt, "min": np.minimum}
                functions |= {"max": np.maximum, "fill": lambda x, y: np.where(np.isnan(x), y, x)}
                functions["signedpower"] = lambda x, y: holds(np.sign(x) * np.abs(x) ** y, x, y)
                return functions[name](*map(self.value, operands))

    def across(self, name, values, groups):
        out = np.empty(values.shape)
        for day, x in enumerate(values):
            known = self.in_universe[day] & ~np.isnan(x)
            if name == "rank":
                mine, theirs = f32(x)[:, None], f32(x[known])
                out[day] = holds(((theirs < mine).sum(1) + ((theirs == mine).sum(1) + 1) / 2) / known.sum(), x)
            elif name == "scale":
                out[day] = x / np.abs(x[known]).sum()
            elif name == "peer_mean":
                out[day] = x[known].sum() / known.sum()
            else:
                same = groups[day][:, None] == groups[day][known]
                out[day] = holds(np.where(same.any(1), x - (same * x[known]).sum(1) / same.sum(1), 0), x)
        return out

    def peer_residual(self, x, y):
        out = np.full(x.shape, np.nan)
        for day, known in enumerate(self.in_universe & ~np.isnan(x + y)):
            if known.sum() > 1:
                out[day] = x[day] - np.polyval(np.polyfit(y[day, known], x[day, known], 1), y[day])
        return out

    def along(self, name, days, *operands):
        if name == "slope":
            return self.along("beta", days, operands[0], self.inputs["listed_days"])
        if name == "ema":
            past = np.array([pd.DataFrame(operands[0]).shift(ago).to_numpy() for ago in range(8 * days)])
            weights = (1 - 2 / (days + 1)) ** np.arange(8 * days)[:, None, None] * ~np.isnan(past)
            return holds(np.nansum(weights * past, axis=0) / weights.sum(axis=0), past[:days].sum(axis=0))
        if name == "smooth":
            ranks = self.across("rank", operands[0], None)
            return self.along("decay_linear", days, np.where(np.isfinite(ranks), ranks, 0.5))
        if name == "last_when":
            happened, values = (operands[0] != 0) & ~np.isnan(operands[0]), np.full(operands[1].shape, np.nan)
            for day, stock in np.argwhere(happened):
                values[day : day + days, stock] = operands[1][day, stock]
            return values
        if name in ("delay", "delta"):
            earlier = pd.DataFrame(operands[0]).shift(days).to_numpy()
            return earlier if name == "delay" else operands[0] - earlier
        padding = np.full((days - 1, operands[0].shape[1]), np.nan)
        x, y = (sliding_window_view(np.vstack([padding, operands[n]]), days, axis=0) for n in (0, -1))
        dx, dy = (w - w[..., :1] - (w - w[..., :1]).mean(-1, keepdims=True) for w in (x, y))
        today, weights = f32(x[..., -1:]), np.arange(1, days + 1)
        flat = (np.ptp(f32(x), axis=-1) == 0) | (np.ptp(f32(y), axis=-1) == 0)

        def correlation():
            pearson = (dx * dy).sum(-1) / np.sqrt((dx * dx).sum(-1) * (dy * dy).sum(-1))
            return np.where(flat, 0, np.round(pearson * 2**30) / 2**30)

        meanings = {
            "sum": lambda: x.sum(-1),
            "mean": lambda: x.mean(-1),
            "product": lambda: x.prod(-1),
            "min": lambda: x.min(-1),
            "max": lambda: x.max(-1),
            "argmin": lambda: f32(x[..., ::-1]).argmin(-1),
            "argmax": lambda: f32(x[..., ::-1]).argmax(-1),
            "rank": lambda: ((f32(x) < today).sum(-1) + ((f32(x) == today).sum(-1) + 1) / 2) / days,
            "decay_linear": lambda: (x * weights).sum(-1) / weights.sum(),
            "stddev": lambda: np.sqrt((dx * dx).sum(-1) / (days - 1)),
            "covariance": lambda: (dx * dy).sum(-1) / (days - 1) * (correlation() != 0),
            "beta": lambda: (dx * dy).sum(-1) / (dy * dy).sum(-1),
            "median": lambda: np.median(x, axis=-1),
            "residual": lambda: dx[..., -1] - dy[..., -1] * (dx * dy).sum(-1) / (dy * dy).sum(-1),
            "skew": lambda: (dx**3).mean(-1) / ((dx * dx).sum(-1) / (days - 1)) ** 1.5,
            "correlation": correlation,
        }
        return holds(meanings[name.removeprefix("ts_")](), x.sum(-1), y.sum(-1))
