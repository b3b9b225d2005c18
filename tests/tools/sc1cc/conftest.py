from tests.conftest import simulated  # noqa: F401 (the small one, which `store` holds)
