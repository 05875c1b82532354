from tests.export.conftest import seeded_torch  # noqa: F401
