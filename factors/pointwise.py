"""Cell-by-cell kernels. An operand of one row stands for every day, which is how constants travel."""

import numpy as np

from resgat.core.kernels import kernel

ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SIGNED_POWER, LOWER, HIGHER, FILL = range(9)
LESS, LESS_OR_EQUAL, EQUAL, UNEQUAL, OR, AND = range(6)
ABS, SIGN, LOG = range(3)


@kernel
def finite(value: float) -> float:
    return value if abs(value) < np.inf else np.nan


@kernel
def _power(base: float, exponent: float) -> float:
    if np.isnan(base) or np.isnan(exponent):  # IEEE would make 1 of nan^0 and of 1^nan.
        return np.nan
    return base * base if exponent == 2 else finite(base**exponent)


@kernel
def arithmetic(operation: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    # The choice stays outside the loops over stocks, so that each of them compiles to vector instructions.
    for day in range(len(out)):
        x, y, z = left[day % len(left)], right[day % len(right)], out[day]
        if operation == ADD:
            for i in range(len(z)):
                z[i] = finite(x[i] + y[i])
        elif operation == SUBTRACT:
            for i in range(len(z)):
                z[i] = finite(x[i] - y[i])
        elif operation == MULTIPLY:
            for i in range(len(z)):
                z[i] = finite(x[i] * y[i])
        elif operation == DIVIDE:
            for i in range(len(z)):
                z[i] = finite(x[i] / y[i])
        elif operation == POWER:
            for i in range(len(z)):
                z[i] = _power(x[i], y[i])
        elif operation == SIGNED_POWER:
            for i in range(len(z)):
                z[i] = np.sign(x[i]) * _power(abs(x[i]), y[i])
        elif operation == LOWER:
            for i in range(len(z)):
                z[i] = x[i] if (x[i] < y[i]) | np.isnan(x[i]) else y[i]
        elif operation == HIGHER:
            for i in range(len(z)):
                z[i] = x[i] if (x[i] > y[i]) | np.isnan(x[i]) else y[i]
        else:
            for i in range(len(z)):
                z[i] = y[i] if np.isnan(x[i]) else x[i]


@kernel
def compare(operation: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    less = operation in (LESS, LESS_OR_EQUAL, UNEQUAL)
    equal, greater = operation in (LESS_OR_EQUAL, EQUAL), operation == UNEQUAL
    either, both = operation == OR, operation == AND
    for day in range(len(out)):
        x, y, z = left[day % len(left)], right[day % len(right)], out[day]
        for i in range(len(z)):
            a, b = np.float32(x[i]), np.float32(y[i])
            holds = (less & (a < b)) | (equal & (a == b)) | (greater & (a > b))
            holds |= (either & ((a != 0) | (b != 0))) | (both & (a != 0) & (b != 0))
            z[i] = np.nan if np.isnan(a) | np.isnan(b) else np.float64(holds)


@kernel
def choose(condition: np.ndarray, then: np.ndarray, otherwise: np.ndarray, out: np.ndarray) -> None:
    for day in range(len(out)):
        c, x, y, z = condition[day % len(condition)], then[day % len(then)], otherwise[day % len(otherwise)], out[day]
        for i in range(len(z)):
            yes, no = x[i], y[i]
            z[i] = np.nan if np.isnan(c[i]) else yes if c[i] != 0 else no


@kernel
def unary(operation: int, values: np.ndarray, out: np.ndarray) -> None:
    for day in range(len(out)):
        x, z = values[day], out[day]
        if operation == ABS:
            for i in range(len(z)):
                z[i] = abs(x[i])
        elif operation == SIGN:
            for i in range(len(z)):
                z[i] = 1.0 if x[i] > 0 else -1.0 if x[i] < 0 else x[i]
        else:
            for i in range(len(z)):
                z[i] = np.log(x[i]) if x[i] > 0 else np.nan
