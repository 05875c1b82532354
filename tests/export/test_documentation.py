import re
from pathlib import Path


def test_the_example_in_the_manual_learns():
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert names["losses"][-1] < 0.8 * names["losses"][0]
