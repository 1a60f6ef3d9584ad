import pytest
import torch

from mtsnet_arch import MTSCSNet, MTSNet, MTSUNet, VanillaMTSNet, load_network, save_network
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.export import export_onnx

onnxruntime = pytest.importorskip("onnxruntime")


def assert_runs_alike(path, network, *shapes):
    session = onnxruntime.InferenceSession(path)
    for shape in shapes:
        image = torch.rand(shape)
        (output,) = session.run(None, {"image": image.numpy()})
        torch.testing.assert_close(torch.from_numpy(output), network(image), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda: MTSNet(8, [1], window_sizes=[8, 64], stem_window_sizes=[16]),
        lambda: MTSNet(
            4,
            [1],
            in_chans=1,
            window_sizes=[4],
            stem_window_sizes=[4],
            upscale=2,
            upsampler="nearest+conv",
            use_gate=False,
        ),
        lambda: MTSUNet([2, 4, 4], [1, 1, 1], window_sizes=[4]),
        lambda: VanillaMTSNet(4, 0, window_sizes=[(4, 6)], last_layer="mts"),
        lambda: MTSCSNet(0.3, 2, 0, window_sizes=[16]),
    ],
)
def test_the_export_runs_at_any_size(mtsnet, tmp_path, build):
    network = build()
    save_network(network, tmp_path / "w")
    assert "differs from PyTorch" in mtsnet("export", "-w", "w", "-o", "a.onnx")
    assert_runs_alike(tmp_path / "a.onnx", network, (4, network.in_chans, 3, 200), (1, network.in_chans, 64, 64))
    assert b"site-packages" not in (tmp_path / "a.onnx").read_bytes()
    with pytest.raises(SystemExit, match="exists"):
        mtsnet("export", "-w", "w", "-o", "a.onnx")


def test_a_users_own_export_at_64_runs_at_72_by_57(tmp_path):
    network = MTSNet(4, [1], window_sizes=[32], stem_window_sizes=[64]).eval()
    shapes = ({2: "height", 3: "width"},)
    torch.onnx.export(network, (torch.rand(1, 3, 64, 64),), tmp_path / "a.onnx", dynamic_shapes=shapes)
    assert_runs_alike(tmp_path / "a.onnx", network, (1, 3, 72, 57))


def test_an_export_that_disagrees_is_not_written(tmp_path):
    class Fickle(torch.nn.Module):
        def forward(self, image):
            return image + (0.1 if torch.compiler.is_exporting() else 0.2)

    with pytest.raises(InputError, match="differs"):
        export_onnx(Fickle(), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_network_that_fixes_the_batch_size_gets_a_batch_of_one(tmp_path):
    """As SwinIR does. With the batch left free it would be wrong by only a tenth of a grey level."""

    class Counting(torch.nn.Module):
        def forward(self, image):
            return image + 4e-4 * int(image.shape[0] / 1.0)

    export_onnx(Counting(), tmp_path / "a.onnx", {"from_authors": True})
    assert_runs_alike(tmp_path / "a.onnx", Counting(), (1, 3, 40, 50))
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert (
        session.get_inputs()[0].shape[0] == 1
        and "non-commercial" in session.get_modelmeta().custom_metadata_map["card"]
    )


def test_spans_merged_branches_are_exported(tmp_path):
    from spandrel.architectures.SPAN import SPAN

    network = SPAN(num_in_ch=3, num_out_ch=3, feature_channels=2, upscale=2, img_range=1).eval()
    torch.save(network.state_dict(), tmp_path / "a.pth")
    export_onnx(loaded := load_network(tmp_path / "a.pth"), tmp_path / "a.onnx")
    assert_runs_alike(tmp_path / "a.onnx", loaded, (2, 3, 40, 50))
