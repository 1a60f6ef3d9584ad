import pytest

from tests.helpers import write_options

STAGES = "datasets:train:iters=[4,1]", "datasets:train:gt_sizes=[8,12]", "datasets:train:mini_batch_sizes=[2,1]"
# What a SwinIR file has once only its network is swapped.
STOCK = "model_type=SwinIRModel", "datasets:train:type=PairedImageDataset", "datasets:val:type=PairedImageDataset"


def as_test_file(options):
    """A copy without the training set."""
    text = options.read_text()
    options.with_stem("test").write_text(text[: text.index("  train:\n")] + text[text.index("  val:\n") :])
    return options.with_stem("test")


@pytest.fixture
def options(tmp_path):
    return write_options(tmp_path)


@pytest.fixture
def train(mtsnet, options):
    def run(*overrides, resume=False):
        flags = ["--auto_resume"] * resume + ["--force_yml", *overrides] * bool(overrides)
        return mtsnet("train", "-opt", options, *flags)

    return run
