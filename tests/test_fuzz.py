"""Whatever the input, the answer is a result or one clear error; and past a limit it comes quickly."""

import io
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from resgat.data import InputError, build_panel, read_folder
from resgat.data.brokers.holdings import read_holdings
from resgat.data.minutes import read_minutes
from resgat.factors import compute
from resgat.factors.operators import DERIVED, OPERATORS
from resgat.pipeline import load_config
from tests.build import bars_of
from tests.data import vendor_files as vendors

TRUE = vendors.true_bars(days=4)
FILES = {
    "600000.csv": [
        *(layout(TRUE).write_csv().encode() for layout in (vendors.tushare, vendors.baostock, vendors.netease)),
        *(layout(TRUE).write_csv().encode() for layout in (vendors.csmar, vendors.joinquant, vendors.yahoo)),
        vendors.tongdaxin(TRUE),
        vendors.yfinance({"KO": TRUE, "PG": TRUE}),
    ],
    "bars.csv": [TRUE.write_csv().encode()],
    "members.csv": [b"symbol,start,end\n600000.SH,2021-03-01,\nA,2021-03-01,2021-03-02\n"],
    "benchmark.csv": [b"date,close\n2021-03-01,5000.5\n2021-03-02,5001\n"],
    "holdings.txt": ["可用: 5.5\n证券代码,股票余额,市值\n600000,100,1\nCASH,,2\n".encode()],
    "minutes.txt": [b"date,time,close\n2021-03-01,09:31,10\n2021-03-01,09:32,11\n"],
    "config.toml": [b'seed = 1\nmodels = ["ridge"]\n[split]\ntest_start = 2020-01-02\n'],
}
JUNK = [
    *b',;"\n\r\t -.0e9=',
    b"",
    b"\0",
    b"\xff",
    b"nan",
    b"inf",
    b"1e999",
    b"-1",
    b"date",
    b"close",
    b"0",
    b"\n\n",
    b"(",
    b"^",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(JUNK)), min_size=1, max_size=3)
WORDS = [
    *OPERATORS,
    *DERIVED,
    "close",
    "volume",
    "adv5",
    "IndClass.sector",
    "(",
    ")",
    ",",
    ":",
    "0",
    "2",
    "2520",
    "1e308",
    "-",
]


@pytest.mark.parametrize("name", FILES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=settings().max_examples // 2)
@given(choice=st.data(), edits=EDITS)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, choice, edits):
    content, folder = choice.draw(st.sampled_from(FILES[name])), tmp_path_factory.mktemp("fuzz")
    for share, length, junk in edits:
        at = int(share * len(content))
        content = content[:at] + (bytes([junk]) if isinstance(junk, int) else junk) + content[at + length :]
    if name in ("members.csv", "benchmark.csv"):
        TRUE.write_parquet(folder / "bars.parquet")
    (path := folder / name).write_bytes(content)
    readers = {"holdings.txt": read_holdings, "minutes.txt": read_minutes, "config.toml": load_config}
    with suppress(InputError):
        if name in readers:
            readers[name](path)
        else:
            assert (build_panel(read_folder(folder)).last_close[-1] > 0).all()


@given(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join) | st.text(max_size=30))
def test_any_formula_is_computed_or_refused(formula):
    with suppress(InputError):
        assert not compute(bars_of({"A": [10, 11], "B": [5, 4]}), {"f": formula})["f"].is_infinite().any()


LIMITS = """
import resource, numpy as np, polars as pl, resgat
from resgat.data import InputError, read_bars
from resgat.factors import compute
one = {"open": 1.0, "high": 1.0, "low": 1.0, "close": 1.0, "volume": 1.0}
days = np.datetime64("1950-01-01") + np.arange(20_000)
wide = pl.DataFrame({"date": days, "symbol": [f"S{n}" for n in range(20_000)]} | one)
compute(wide[:2], {"f": "close"})
taken = int(open("/proc/self/statm").read().split()[0]) * 4096
resource.setrlimit(resource.RLIMIT_AS, (taken + (1 << 30),) * 2)
nested = "skew(" * 9 + "close" + ", 5)" * 9
formulas = ["close" + "+1" * 10**6, "(" * 1900 + "-" * 150 + "1" + ")" * 1900, "sum(close, 1e9)", nested]
jobs = [lambda f=f: compute(wide[:2], {"f": f}) for f in formulas]
for job in [*jobs, lambda: compute(wide), lambda: read_bars("vast.xlsx")]:
    try:
        job()
    except InputError as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
def test_past_each_limit_the_refusal_needs_little_memory(tmp_path):
    book = zipfile.ZipFile(io.BytesIO(vendors.write(tmp_path / "a.xlsx", TRUE).read_bytes()))
    with zipfile.ZipFile(tmp_path / "vast.xlsx", "w") as vast:
        for name in book.namelist():
            vast.writestr(name, book.read(name).replace(b'dimension ref="A1:K5"', b'dimension ref="A1:XFD1048576"'))
    answers = subprocess.check_output([sys.executable, "-c", LIMITS], text=True, timeout=120).splitlines()
    expected = ["longer than", "operations deep", "a window is", "expands to", "over the limit", "over the limit"]
    assert [text in answer for text, answer in zip(expected, answers, strict=True)] == [True] * 6
