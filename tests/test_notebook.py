import json
from pathlib import Path

from tests.reports.reading import pages_of

NOTEBOOK = Path(__file__).parent.parent / "docs" / "research.ipynb"


def test_the_notebook_goes_from_frames_to_a_report():
    names = {}
    for cell in json.loads(NOTEBOOK.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"], "clear the outputs"
            exec("".join(cell["source"]), names)
    assert any("IndClass" in formula for formula in names["mined"].formulas.values())
    before, after = (names[run].metrics["models"]["mine"]["rank_ic"] for run in ("before", "after"))
    assert after > before + 0.03
    assert "After allowing for the choice" in pages_of(names["pdf"])[0]
