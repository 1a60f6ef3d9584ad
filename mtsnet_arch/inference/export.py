"""Export to ONNX, with free batch, height and width."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.errors import InputError, import_extra

CHECKED_SHAPES = ((1, 72, 57), (3, 1, 1), (1, 128, 192))
TOLERANCE = 1e-3  # a quarter of a grey level, for outputs within [0, 1]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of much that does not concern these networks."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def export_onnx(network: nn.Module, path: str | Path) -> float:
    """Write the file only if ONNX Runtime agrees with PyTorch at other sizes. Returns the largest difference."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    import_extra("onnxscript", "onnx")
    channels = getattr(network, "in_chans", None)
    if channels is None:
        raise InputError(f"only whole networks can be exported, not a {type(network).__name__}")
    network = copy.deepcopy(network).to("cpu", torch.float32).eval()
    # At least two of everything, or the exporter takes a size for a constant.
    rows, columns = getattr(network, "size_multiple", (1, 1))
    example = torch.zeros(2, channels, 2 * rows + 3, 3 * columns + 5)
    with _quiet():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["image"],
            output_names=["restored"],
            dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the exporting user's paths
    content = model.SerializeToString()

    session, largest = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]), 0.0
    for batch, height, width in CHECKED_SHAPES:
        image = torch.rand(batch, channels, height, width, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            expected = network(image)
        (output,) = session.run(None, {"image": image.numpy()})
        difference = float((torch.from_numpy(output) - expected).abs().max())
        if not difference <= TOLERANCE * max(1.0, float(expected.abs().max())):
            raise InputError(
                f"ONNX Runtime differs from PyTorch by {difference:.2g} at {width}x{height}; nothing written"
            )
        largest = max(largest, difference)
    write_bytes(path, content)
    return largest
