from .errors import InputError as InputError
from .folder import MarketData as MarketData
from .folder import read_bars as read_bars
from .folder import read_folder as read_folder
from .panel import Panel as Panel
from .panel import build_panel as build_panel
from .simulation import SimulationSettings as SimulationSettings
from .simulation import simulate as simulate
