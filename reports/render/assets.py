"""The files besides the code that shape a PDF."""

from pathlib import Path

LAYOUT = Path(__file__).with_name("report.typ")
CATALOGUES = {"zh": sorted(Path(__file__).with_name("zh").glob("*.po"))}
ASSETS = [LAYOUT, *CATALOGUES["zh"]]
