"""Reading and writing files of tensors, with their checksums."""

import hashlib
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.checkpoints.released import State
from mtsnet_arch.errors import InputError


def digest(description: object, tensors: list[Tensor]) -> str:
    sha256 = hashlib.sha256(json.dumps([description, [tensor.shape for tensor in tensors]], sort_keys=True).encode())
    for tensor in tensors:
        sha256.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return sha256.hexdigest()


def _checksum(metadata: dict[str, str], tensors: State) -> str:
    names, others = sorted(tensors), {name: value for name, value in metadata.items() if name != "sha256"}
    return digest([others, [(name, str(tensors[name].dtype)) for name in names]], [tensors[name] for name in names])


def write_safetensors(path: str | Path, tensors: State, metadata: dict[str, str]) -> None:
    write_bytes(path, safetensors.torch.save(tensors, metadata | {"sha256": _checksum(metadata, tensors)}))


def read_safetensors(path: Path, newest_version: int) -> tuple[State, dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version", "1")
            if not version.isdecimal() or int(version) > newest_version:
                raise InputError(f"{path} has format version {version}; upgrade mtsnet_arch to read it")
            tensors = file.get_tensors()
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    if metadata.keys() >= {"format_version", "sha256"} and metadata["sha256"] != _checksum(metadata, tensors):
        raise InputError(f"{path} is damaged: its checksum fails")
    return tensors, metadata


def read_pickle(path: str | Path) -> Any:
    try:
        _check_archive(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if zipfile.is_zipfile(path):
            raise InputError(f"{path} holds more than tensors; nothing in it was run") from error
        old = "has the format before torch 1.6, which cannot be read safely and must be saved anew"
        raise InputError(f"{path} is not a checkpoint, or {old}; nothing in it was run") from error
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(f"{path} is damaged, or is not a checkpoint: {str(error).partition('.')[0]}") from error


def _check_archive(path: str | Path) -> None:
    """torch writes checksums, unless it is told to write zeros, and never reads them."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip() is not None:
                raise zipfile.BadZipFile("its checksum fails")
