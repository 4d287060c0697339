"""Digests of a sweep's inputs, which detect a change between runs."""

from functools import cache
from pathlib import Path

import visattn.model
import visattn.populations
import visattn.stimuli
from visattn.checkpoints import compute_digest
from visattn.stimuli.directories import is_hidden, is_image, is_video

MODEL_SOURCE_KEY = "model's code"  # its key in the stored fingerprints


def hash_memory(path: Path) -> str:
    """Hash a memory file or a views directory. The digest does not depend on its location."""
    if not path.is_dir():
        return compute_digest(path)
    files = [*filter(is_image, path.glob("*/*"))]
    files += filter(is_video, [*path.glob("*"), *path.glob("*/*")])
    relative_paths = sorted(file.relative_to(path).parts for file in files)
    visible_paths = [parts for parts in relative_paths if not any(map(is_hidden, parts))]
    return compute_digest([(parts, path.joinpath(*parts)) for parts in visible_paths])


def hash_scene(left_path: str, right_path: str | None) -> str:
    """Hash the contents of a scene's image files."""
    return compute_digest([Path(path) for path in (left_path, right_path) if path])


@cache
def hash_model_source() -> str:
    """Hash the model's source code, because users are expected to edit its equations."""
    packages = visattn.model, visattn.populations, visattn.stimuli
    return compute_digest([sorted(Path(package.__path__[0]).rglob("*.py")) for package in packages])
