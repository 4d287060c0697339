"""A lowered circuit's executable, which is built once, cached on disk, and run per request."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from visattn.cache import get_cache_directory, lock_cache_entry
from visattn.errors import VisattnError
from visattn.model.engines.standalone.lowering import LoweredCircuit
from visattn.model.engines.standalone.toolkit import Toolkit
from visattn.threads import get_thread_count

OPTIMISATION_FLAG = "-O2"
_PROJECT_PATH, _DRIVER_PATH = (Path(__file__).with_name(n) for n in ("project.py", "driver.h"))


class GpuTarget(NamedTuple):
    toolkit: Toolkit
    capability: float


class Executable:
    """The program for `lowered` on a GPU `target`, or on the CPU if that is None.

    `arrays` describes the result files by `"object.variable"`. Values of variables and of run-time
    constants are not part of the program, so circuits that differ only in them share it.
    """

    def __init__(self, lowered: LoweredCircuit, target: GpuTarget | None) -> None:
        self._target, constants = target, list(lowered.runtime_constants)
        script = lowered.format_script(dict.fromkeys(constants, 0.0))
        data = lowered.source.data
        options = {
            "constants": constants,
            "optimisation": OPTIMISATION_FLAG,
            "toolkit": target and asdict(target.toolkit),
            "capability": target and target.capability,
        }
        key_components = [
            (script, options, _PROJECT_PATH.read_bytes(), _DRIVER_PATH.read_bytes()),
            [(n, a.shape, a.dtype, hashlib.sha256(a.tobytes()).digest()) for n, a in data.items()],
            (version("brian2"), platform.system(), platform.machine(), platform.libc_ver()),
        ]
        if target:
            nvcc_version = self._run_command([target.toolkit.nvcc, "--version"])
            key_components += [(version("brian2cuda"), nvcc_version)]
        with lock_cache_entry("standalone", key_components) as self.directory:
            if not self.directory.exists():
                self._build(script, data, json.dumps(options))
        self.arrays = json.loads((self.directory / "arrays.json").read_text())

    def run(self, directory: Path) -> None:
        """Run the request in `directory`, which receives all output."""
        (directory / "results").mkdir()
        (directory / "static_arrays").symlink_to(self.directory / "static_arrays")
        environment = self._target and os.environ | self._target.toolkit.get_environment()
        self._run_command([self.directory / "main"], cwd=directory, env=environment)

    def _build(self, script: str, data: dict[str, Any], options_json: str) -> None:
        progress_bar = tqdm(
            bar_format="Compiling, once for this network...", leave=False, disable=None
        )
        # The directory is on the cache's file system, so that the final rename is atomic.
        with progress_bar, TemporaryDirectory(prefix=".build-", dir=self.directory.parent) as name:
            project, output = Path(name), Path(name, "output")
            (project / "lowered.py").write_text(script, encoding="utf-8")
            np.savez(project / "lowered.npz", **data)
            shutil.copy(_DRIVER_PATH, project)
            python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
            environment = os.environ | {"PYTHONPATH": python_path}
            command = [sys.executable, "-P", _PROJECT_PATH]
            self._run_command(command, cwd=project, input=options_json, env=environment)
            sources = "steps.cu setup.cu" if self._target else "steps.cpp setup.cpp"
            self._run_command(["make", f"-j{get_thread_count()}", f"SRCS={sources}"], cwd=project)
            output.mkdir()
            for entry in ("main", "static_arrays", "arrays.json"):
                (project / entry).rename(output / entry)
            output.rename(self.directory)

    def _run_command(self, command: list[Any], **options: Any) -> str:
        """Return a command's standard output. On failure, write all its output to a log file."""
        process = subprocess.run(
            command, capture_output=True, text=True, errors="replace", **options
        )
        output = process.stdout + process.stderr
        # Brian2's programs report a file that they cannot read or write, and then continue.
        file_error = re.search(r"^Error (reading|writing|opening).*", output, re.MULTILINE)
        if not (process.returncode or file_error):
            return str(process.stdout)
        log_path = get_cache_directory() / f"failure_{os.getpid()}.log"
        log_path.write_text(output, encoding="utf-8")
        causes = re.findall(r"^.*(?:error\b|fatal *:|\bld:).*", output, re.MULTILINE | re.I)
        causes = re.findall(r"^\w+Error: .*", output, re.MULTILINE) or causes
        raise VisattnError(
            f"The {'brian2cuda' if self._target else 'brian2cpp'} engine failed in "
            f"{Path(command[0]).name}, with all output in {log_path}: "
            + (causes[0].strip() if causes else f"exit status {process.returncode}")
        )
