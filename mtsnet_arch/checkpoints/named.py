"""Weights by name: those in the package, and those that the paper's authors released."""

import logging
import os
from pathlib import Path

from mtsnet_arch.cache import cache_folder
from mtsnet_arch.errors import InputError, suggest

SHIPPED_FOLDER = Path(__file__).parents[1] / "weights"
RELEASED_URL = (
    "https://raw.githubusercontent.com/mehmetyamac/MTSNet/"
    "0e3c628945805a77c9878585725328870cdf9bd1/MTSNetIR/pretrained_models"
)
# name: (folder, SHA-256 where it is known)
RELEASED = {
    "mts_denoising_sigma25_nb1": ("denoising", "aaeb93ba340492034329832a2e6f9857f56db43ce00264350fff68b0ccac526d"),
    "mts_denoising_sigma25_nb2": ("denoising", "7791ef4815a229a156655822cc4dfe17bf15458e6879dd81f14d6a185ed6e9dc"),
    "mts_denoising_sigma25_nb3": ("denoising", None),
    "mts_denoising_sigma25_nb4": ("denoising", None),
    "mts_denoising_sigma25_nb5": ("denoising", None),
    "mtsnet_deblurring_nb6": ("deblurring", None),
    "mts_deraining_nb6": ("deraining", None),
    "tinymtsnet_denoising_l4": ("denoising", "49ccf8e63b7b0327252afc5cf7da68ae648397f42c7781b863dd61af7a45b72e"),
    "tinycnnnet_denoising_l4": ("denoising", "f056065555404d74782a8dc3ca4d9270493a5a0f4a370fdc68d3ab606ceedf2f"),
    "tinymtsnet_deblurring_l4": ("deblurring", "c874fda015edcea855fe613e562cecc0bd2ccc9cbf073927dadf75e32774746f"),
    "tinycnnnet_deblurring_l4": ("deblurring", "b90308e67bfbc617d9a1a87f9fa7f3fae5420700b49494d89868ccc9e29b84cb"),
    "tinymtsnet_deraining_l4": ("deraining", "0d7dae1cd7fffb02fcd4d049206b66a8c6f420346c78fca0d3be02676f030050"),
    "tinycnnnet_deraining_l4": ("deraining", "6aaa68da625618a1add730db4c90c8662830a24ac267e547d4da94f751d8d1c8"),
}


def locate_weights(path_or_name: str | Path) -> Path:
    """The file itself if there is one, and otherwise the file that the name stands for."""
    path, name = Path(path_or_name).expanduser(), str(path_or_name)
    shipped = {file.stem: file for file in SHIPPED_FOLDER.glob("*.safetensors")}
    if path.is_file():
        return path
    if name in shipped:
        return shipped[name]
    if name in RELEASED:
        return _fetch(name)
    hint = "" if path.suffix or len(path.parts) > 1 else f" {suggest(name, [*shipped, *RELEASED])}"
    raise InputError(f"{name} is neither a weights file nor the name of one.{hint}")


def _fetch(name: str) -> Path:
    import pooch

    folder, sha256 = RELEASED[name]
    url = f"{os.environ.get('MTSNET_WEIGHTS_URL', RELEASED_URL)}/{folder}/{name}.pth"
    cache = cache_folder()
    logging.getLogger("mtsnet_arch").warning(
        f"{name} is by Yamac and others, under CC BY-NC 4.0: for non-commercial use only."
    )
    try:
        return Path(pooch.retrieve(url, sha256, fname=f"{name}.pth", path=cache))
    except ValueError as error:
        raise InputError(f"the download of {url} does not match its SHA-256, and was discarded") from error
    except OSError as error:
        raise InputError(
            f"cannot download {url} to {cache} ({type(error).__name__}). Fetch that file on another machine, "
            f"and give its path in place of the name, as in --weights {name}.pth"
        ) from error
