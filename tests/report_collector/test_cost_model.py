from pathlib import Path

from benchmarks.sizing import projections


def test_the_sizing_page_has_the_models_projections():
    assert projections() in (Path(__file__).parents[2] / "docs" / "sizing.md").read_text()
