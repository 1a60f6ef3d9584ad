"""Export to ONNX, with free batch, height and width."""

import copy
import json
import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.checkpoints.cards import with_terms
from mtsnet_arch.errors import InputError, import_extra
from mtsnet_arch.networks import ImageNetwork, as_network
from mtsnet_arch.networks.adapter import Foreign

LEAST_SIDE = 32  # that a foreign network is expected to take
TOLERANCE = 1e-3  # a quarter of a grey level, for outputs within [0, 1]
ROUNDING = 5e-5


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


def export_onnx(network: nn.Module, path: str | Path, card: Mapping[str, Any] | None = None) -> float:
    """Write the file only if ONNX Runtime agrees with PyTorch at other sizes. Returns the largest difference."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    import_extra("onnxscript", "onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what it would print is in the error too
    network = as_network(network)
    card = with_terms({**network.card, **(card or {})})
    # At least two of everything, or the exporter takes a size for a constant.
    rows, columns = (side * math.ceil(LEAST_SIDE / 2 / side) for side in network.size_multiple)
    example = torch.rand(2, network.in_chans, 2 * rows + 3, 3 * columns + 5, generator=torch.Generator().manual_seed(0))
    network = _frozen(network)
    # SwinIR and its kin turn the batch size into a Python number, which the exporter keeps as a constant.
    for batch in (2, 1) if isinstance(network, Foreign) else (2,):
        try:
            content = _convert(network, example[:batch], card)
            session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
            largest = _compare(network, session, example[:batch])
            break
        except Exception as error:  # the exporter and the runtime have many classes of error, each of many lines
            fault = error
    else:
        raise InputError(
            f"{network.architecture} cannot be written as ONNX with free sizes: {_first_cause(fault)}. "
            "Nothing was written; safetensors can hold any network"
        ) from fault
    if batch == 1:
        logging.getLogger("mtsnet_arch").warning(f"{network.architecture} can be exported only with a batch of 1.")
    write_bytes(path, content)
    return largest


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0][:300].rstrip(".")


def _frozen(network: ImageNetwork) -> ImageNetwork:
    """A copy on the CPU. SPAN and its kin merge their branches in every pass, by writes that crash the exporter."""
    twin = copy.deepcopy(network).to("cpu", torch.float32).eval()
    parts: Iterator[Any] = twin.modules()
    for part in parts:
        if hasattr(part, "update_params"):
            part.update_params()
            part.update_params = lambda: None
    return twin


class _WithoutIdleCasts(TorchFunctionMode):
    """Torch 2.11 cannot export a constant that is cast to its own type, as the mean of SwinIR and its kin is."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), settings: Any = None) -> Any:
        if function is Tensor.type_as and len(arguments) == 2 and arguments[0].dtype == arguments[1].dtype:
            return arguments[0]
        return function(*arguments, **settings or {})


def _convert(network: ImageNetwork, example: Tensor, card: Mapping[str, Any]) -> bytes:
    with _quiet(), _WithoutIdleCasts():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["image"],
            output_names=["restored"],
            dynamic_shapes=({2: "height", 3: "width"} | ({0: "batch"} if len(example) > 1 else {}),),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the exporting user's paths
    model.metadata_props.add(key="card", value=json.dumps(card))
    return model.SerializeToString()


def _compare(network: ImageNetwork, session: Any, example: Tensor) -> float:
    """A size that was kept as a constant may do little harm, so other sizes must agree about as well as the traced."""
    least, batch = LEAST_SIDE if isinstance(network, Foreign) else 1, 3 if len(example) > 1 else 1
    shapes, generator = ((1, 72, 57), (batch, least, least), (1, 128, 192)), torch.Generator().manual_seed(0)
    others = [torch.rand(count, network.in_chans, *size, generator=generator) for count, *size in shapes]
    differences: list[float] = []
    for image in (example, *others):
        (output,) = session.run(None, {"image": image.numpy()})
        with torch.no_grad():
            expected = network(image)
        allowed = min(TOLERANCE, max(ROUNDING, 10 * differences[0])) if differences else TOLERANCE
        differences.append(float((torch.from_numpy(output) - expected).abs().max()))
        if not differences[-1] <= allowed * max(1.0, float(expected.abs().max())):
            raise InputError(f"ONNX Runtime differs from PyTorch by {differences[-1]:.2g} at {list(image.shape)}")
    return max(differences)
