import pytest

from tests.helpers import write_options


@pytest.fixture
def options(tmp_path):
    return write_options(tmp_path)


@pytest.fixture
def train(mtsnet, options):
    def run(*overrides, resume=False):
        flags = ["--auto_resume"] * resume + ["--force_yml", *overrides] * bool(overrides)
        return mtsnet("train", "-opt", options, *flags)

    return run
