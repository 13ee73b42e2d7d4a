"""The files besides the code that shape a PDF."""

from pathlib import Path

LAYOUT = Path(__file__).with_name("report.typ")
CATALOGUES = {"zh": Path(__file__).with_name("zh.po")}
ASSETS = [LAYOUT, *CATALOGUES.values()]
