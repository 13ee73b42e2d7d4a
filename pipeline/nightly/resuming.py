"""Tonight's panel, and the engine as the last night left it. Without a state that fits, it is set up from nothing."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.data.panel import Panel
from resgat.data.panel_building import build_panel
from resgat.data.reading import read_folder
from resgat.factors.formula_sets import refuse_seen_days
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.models.splits import scored_days
from resgat.pipeline.cache import Cache, key_of
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.engine import Advanced, Engine, EngineState
from resgat.pipeline.engine.training import OwnModels, Training
from resgat.pipeline.inputs import data_key, require_benchmark, require_room, with_mandate
from resgat.pipeline.nightly.monitor import Monitor, MonitorState
from resgat.pipeline.nightly.state import Record, Saved
from resgat.pipeline.nightly.window import Window, read_window, window_of
from resgat.pipeline.progress import say

SAME_STOCKS = 0.8
ENOUGH_FOR_A_RANGE, EARLIER_DAYS = 120, 240
"""A backtest with fewer days gets so many earlier scores, to tell the usual range of the IC."""


@dataclass
class NightlyStrategy:
    """All that a change of config or code discards."""

    engine: EngineState
    window: Window = field(default_factory=Window)
    monitor: MonitorState = field(default_factory=MonitorState)


class Resumed:
    def __init__(self, config: Config, own: OwnModels, saved: Saved | None, session: date) -> None:
        assert config.data
        self.config, self.own, self.folder, self.saved, self.session = config, own, config.data, saved, session
        self.cut_short = False
        """Whether the data has later days than the session."""
        panel, window = None, Window()
        if saved:
            self._restore(saved.symbols)
            if not self.engine.scorer.must_fit(session):
                window = self.state.window
                panel = self._read_window(window, will_score=saved.header.last < session)
        if panel is None or not self._fits(panel):
            panel, window = self._read_history()
        if not self._fits(panel):
            say("The data is not what the state was made from. Setting up again.")
            self.saved = None
        self.panels = with_mandate(panel, config)
        self.panel = self.panels.trading
        self._restore(self.saved.as_saved(panel) if self.saved else panel.symbols)
        self.state.window = window
        self.monitor = Monitor(config, self.panels.research, self.state.monitor)

    def advance(
        self, nights: range, skipped: Collection[int], next_session: date, record: Record, scratch: Path, eve: Path
    ) -> tuple[Advanced, range]:
        """Live through the new days, and add their IC to the record. Returns them, and those of `nights` among them."""
        config, panel, engine = self.config, self.panel, self.engine
        # Setting up shares the backtest's cache. A later fold is of no use to anything else.
        cache, earlier = Cache(scratch if self.saved else config.cache), np.empty((0, len(panel.symbols)))
        with closing(Training(self.panels, self._data_key, config, cache, self.own)) as training:
            if self.saved:
                days = range(panel.day_after(self.saved.header.last), len(panel.dates))
            else:
                days, first_fill = self._test_so_far(next_session)
                refuse_seen_days(config.factors.sets, first_fill)
                engine.begin(training, days.start, first_fill)
                record.ic = record.ic.filter("issued")
                if len(days) < ENOUGH_FOR_A_RANGE:
                    earlier = engine.scorer.earlier_scores(training, days.start, EARLIER_DAYS)[engine.model]
            require_benchmark(panel, days)
            advanced = engine.advance(training, days, skipped, self.monitor.watch, eve)
        nights = range(max(nights.start, days.start), days.stop)
        self.monitor.profile_nights(nights, max(advanced.trained_on, default=None))
        found = self.monitor.realised_ic(np.concatenate([earlier, advanced.scores]), nights)
        record.ic = pl.concat([record.ic, found]).unique("date", keep="first").sort("date")
        if not self.saved:
            cache.prune(config.cache_gb)
        return advanced, nights

    def _restore(self, symbols: list[str]) -> None:
        self.engine = Engine(self.config, self.own, len(symbols))
        self.state = NightlyStrategy(self.engine.state)
        if self.saved:
            self.saved.restore(self.state, symbols)

    def _read_window(self, window: Window, will_score: bool) -> Panel | None:
        """The models' libraries take longer to import than the bars to read, so the one is done beside the other."""
        with ThreadPoolExecutor(1) as pool:
            panel = pool.submit(read_window, window, self.folder, self.session)
            for name in self.config.models if will_score else []:
                if name not in (*self.own, ENSEMBLE):
                    import_module(find_model(name).module)
            return panel.result()

    def _read_history(self) -> tuple[Panel, Window]:
        whole = read_folder(self.folder)
        data, self.cut_short = whole.until(self.session), whole.bars["date"][-1] > self.session
        if data.bars.is_empty():
            raise InputError(f"{self.folder} has no bars by {self.session}. Give a later --date.")
        require_room(self.config, data)
        panel = build_panel(data)
        return panel, window_of(data, panel, self.config)

    def _data_key(self) -> str:
        return key_of(data_key(self.config), self.session) if self.cut_short else data_key(self.config)

    def _fits(self, panel: Panel) -> bool:
        """Whether the stocks that were last scored did, by and large, trade in this data on that day."""
        if not self.saved or panel.dates[-1].item() < self.saved.header.last:
            return True
        scored = {self.saved.symbols[stock] for stock in np.flatnonzero(~np.isnan(self.state.monitor.waiting[-1]))}
        symbols, day = self.saved.as_saved(panel), panel.day_after(self.saved.header.last) - 1
        traded = {symbols[stock] for stock in np.flatnonzero(panel.traded[day])}
        return len(scored & traded) >= SAME_STOCKS * len(scored)

    def _test_so_far(self, next_session: date) -> tuple[range, date]:
        """The backtest's days, and its first fill. The next session joins the dates, so that it can be that one."""
        dates, split = np.append(self.panel.dates, np.datetime64(next_session)), self.config.split
        if split.test_start and next_session < split.test_start:
            raise InputError(f"The night of {self.session} is before split.test_start. Give a later --date.")
        start = scored_days(dates, self.panels.research.first_day, split, self.panel.first_day).start
        return range(start, len(self.panel.dates)), dates[start + 1].item()
