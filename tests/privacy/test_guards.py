import subprocess
import sys
from pathlib import Path

import pytest

from tests.privacy.checks import GUARDS


@pytest.mark.parametrize(("check", "edit"), GUARDS, ids=[check.__name__ for check, _ in GUARDS])
def test_a_guard_holds_and_its_check_fails_without_it(check, edit):
    check()
    command = [sys.executable, "-m", "tests.privacy.without_guard", *edit, check.__name__]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
