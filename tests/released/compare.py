import pytest


def assert_holds(found, expected, tolerance=0.0, where=""):
    """Everything expected is found. A dictionary may have gained keys since, as when there are new settings."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where}/{key} is missing"
            assert_holds(found[key], value, tolerance, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, value in enumerate(expected):
            assert_holds(found[index], value, tolerance, f"{where}/{index}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance), where
    else:
        assert found == expected, where


def assert_close(found, expected):
    """For what is computed, which rounds differently on another processor."""
    assert_holds(found, expected, 1e-5)
