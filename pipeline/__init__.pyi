from .backtest.stages import run as run
from .config.loading import load_config as load_config
from .config.schema import Config as Config
from .intraday import run_intraday as run_intraday
from .nightly.job import run_nightly as run_nightly
from .opening import open_run as open_run
from .run_folder import Run as Run
