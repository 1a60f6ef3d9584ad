import pytest


def test_info_names_the_back_end_and_the_reason(mtsnet):
    printed = mtsnet("info", "--device", "cpu")
    assert "456,491" in printed and "26.36 G" in printed and printed.count("numba (fused kernels") == 4
    assert mtsnet("info", "--backend", "torch").count("torch (asked for by name)") == 4


@pytest.mark.parametrize(
    "command", ["train", "test", "prepare", "restore", "evaluate", "export", "sense", "reconstruct", "info"]
)
def test_every_command_has_help(mtsnet, command):
    assert f"mtsnet {command}" in mtsnet(command, "--help")
