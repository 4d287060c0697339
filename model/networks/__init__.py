"""Pretrained CNNs: loading, preprocessing and access to their ReLUs.

Importing this package raises `VisattnError` if the `licnn` extra is not installed. An entry point
elsewhere that needs the extra must import this package before it imports torch.
"""

from importlib.util import find_spec

from visattn.errors import VisattnError

_REQUIRED_PACKAGES = ("torch", "torchvision", "timm", "safetensors", "skimage", "captum", "zennit")

if _missing_packages := [name for name in _REQUIRED_PACKAGES if find_spec(name) is None]:
    raise VisattnError(
        "LICNN and the deep front end require packages that are not installed: "
        f"{', '.join(_missing_packages)}. "
        'In a clone of visattn, run: pip install ".[licnn]"'
    )
