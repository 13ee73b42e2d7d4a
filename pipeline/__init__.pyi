from .config import Config as Config
from .loading import load_config as load_config
from .run_folder import Run as Run
from .stages import run as run
