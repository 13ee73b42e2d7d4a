import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
import tomli_w
from typer.testing import CliRunner

from resgat.pipeline import Config, load_config
from resgat.pipeline.cli import app
from resgat.pipeline.config.loading import PRESETS
from tests.pipeline.small import SMALL


def resgat(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_backtest_logs_plainly_and_closes_with_a_table():
    Path("mine.toml").write_bytes(tomli_w.dumps(SMALL).replace("\n", "\r\n").encode("utf-8-sig"))
    result = resgat("backtest", "mine.toml", "--out", "my run", "--set", 'allocators=["buffer"]')
    assert result.exit_code == 0
    assert "Models 3/3" in result.stderr and "\x1b" not in result.output
    assert "ridge/buffer *" in result.stdout and "SIMULATED" in result.stdout
    assert Path("my run/report.pdf").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set sead=1", "'sead' is not a setting. Did you mean 'seed'?"),
        ("--set costs.comission_bp=1", "costs: 'comission_bp' is not a setting. Did you mean 'commission_bp'?"),
        ("--set trading.fill=opne", "trading.fill: 'opne' is not valid here. Did you mean 'open'?"),
        ("--set trading.rebalance=weakly", "Did you mean 'weekly'?"),
        ("--set trading.rebalance=0", "greater than or equal to 1"),
        ('--set models=["lightgmb"]', "Did you mean 'lightgbm'?"),
        ('--set models=["sklearn-SRV"]', "not a scikit-learn regressor"),
        ('--set models=["resgat-edges"]', "Set network.edges"),
        ('--set models=["ridge","ensemble"]', "two other models"),
        ("--set models=ridge", "is not a list"),
        ('--set allocators=["bufer"]', "Did you mean 'buffer'?"),
        ('--set allocators=["long_short"]', "allows no short positions"),
        ('--set preprocess=[{step="winsorize"}]', "Did you mean 'winsorise'?"),
        ('--set preprocess=[{step="fill",method="backward"}]', "Choose from: constant, last, mean, median"),
        ("--set costs.slippage_bp=-1", "greater than or equal to 0"),
        ("--set costs.slippage_bp=nan", "costs.slippage_bp"),
        ("--set label.delay=0", "before the score exists"),
        ("--set headline=ridge/best", "is not run"),
        ("--set tuning.space.ridge.penalti=[1]", "Did you mean 'penalty'?"),
        ("--set tuning.space.costs.slippage_bp=[1]", "not a model's section"),
        ("--set factors.formulas.mine=rank(clse)", "Formula 'mine', character 6"),
        ("--set split.test_start=2030-01-01", "Set split.test_start"),
        ("--set scores=absent.csv", "absent.csv"),
        ("--set seed", "KEY=VALUE"),
        ("--data nowhere", "no bars found"),
        ("csi50", "Did you mean 'csi500'?"),
        ("csi500", "Give --data"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    result = resgat("backtest", *arguments.split())
    assert result.exit_code == 1
    assert message in result.stderr and result.stderr.count("Error:") == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_init_writes_the_preset_in_full_and_overwrites_nothing(preset):
    assert resgat("init", preset).exit_code == 0
    assert load_config("resgat.toml", "data") == load_config(preset, "data")
    assert "already exists" in resgat("init").stderr


def test_csi500_is_default_with_fixed_dates():
    dates = {"test_start": date(2020, 1, 2), "test_end": date(2021, 12, 31)}
    assert load_config("csi500", "data") == load_config({"split": dates}, "data")
    assert load_config(None, "data") == load_config("default", "data") == load_config(Config(), "data")
    assert load_config() == load_config("demo")


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "mine.toml").write_text('data = "bars"')
    assert load_config("study/mine.toml").data == tmp_path / "study" / "bars"
    assert load_config("study/mine.toml", overrides=["data=bars"]).data == tmp_path / "bars"


def test_help_imports_no_heavy_library():
    script = "import sys, resgat.pipeline.cli; print({'torch', 'numba', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
