"""Generation of a lowered circuit's project for `cpp_standalone` or Brian2CUDA.

Brian2's device and preferences are global to a process, so a build runs this file as a script, in a
directory with `lowered.py` and `lowered.npz`. It reads the arguments of `generate_project` as JSON
from standard input. It does not import visattn, which would double its start-up time.
"""

import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import brian2 as b2
import numpy as np
from brian2.core.variables import ArrayVariable, Variable
from brian2.groups.group import CodeRunner

CONSTANTS_GROUP = "visattn_constants"


def set_cuda_device(toolkit: Any, capability: float) -> None:
    """Make Brian2CUDA this process's device, for a build in the working directory."""
    import brian2cuda  # noqa: F401

    b2.set_device("cuda_standalone", build_on_run=False)
    backend = b2.prefs.devices.cuda_standalone.cuda_backend
    backend.cuda_path = str(Path(toolkit.nvcc).parents[1])
    # The driver numbers the GPUs in CUDA_VISIBLE_DEVICES from 0.
    backend.detect_gpus, backend.gpu_id, backend.compute_capability = False, 0, capability
    # CUDA 13 needs C++17, and Brian2's own flags would select C++11.
    backend.extra_compile_args_nvcc = ["-w", "-std=c++17"]
    b2.prefs.codegen.cpp.extra_compile_args_gcc = ["-w", "-O2"]
    # pip's directory also has headers of another CUDA version, and no unversioned libcurand.so.
    for header in Path(toolkit.curand_headers).glob("curand*.h"):
        Path(header.name).symlink_to(header)
    Path("libcurand.so").symlink_to(toolkit.curand)
    _restrict_search_paths()


def generate_project(
    constants: list[tuple[str, str]], optimisation: str, toolkit: Any, capability: float
) -> None:
    """Write the project and `arrays.json`, for the CPU if `toolkit` is None.

    `constants` lists the namespace entries, as (owner, name), that are set at run time.
    """
    b2.BrianLogger.log_level_error()
    b2.prefs.core.default_float_dtype, b2.prefs.core.stop_on_keyboard_interrupt = np.float64, False
    b2.prefs.logging.warn_for_unused_objects = False
    if toolkit:
        set_cuda_device(SimpleNamespace(**toolkit), capability)
    else:
        b2.set_device("cpp_standalone", build_on_run=False)
        b2.prefs.devices.cpp_standalone.openmp_threads = 0
        _restrict_search_paths()
    # Without Brian2's -ffast-math, NaN can be detected and results do not depend on the CPU.
    b2.prefs.codegen.cpp.extra_compile_args_gcc = ["-w", optimisation]
    if not toolkit:
        b2.prefs.codegen.cpp.extra_compile_args_gcc += ["-std=c++17", "-ffp-contract=off"]
    script = runpy.run_path("lowered.py", {"data": np.load("lowered.npz")})
    network, device = script["network"], b2.get_device()
    _replace_constants(network, script["constants"] | {"weights": script["weights"]}, constants)
    for each in network.sorted_objects:
        if isinstance(each, b2.SpikeGeneratorGroup):
            each.variables["_lastindex"].read_only = False  # so that a run can continue
        if toolkit and type(each) is CodeRunner and isinstance(each.group, b2.Synapses):
            from brian2cuda.codeobject import CUDAStandaloneAtomicsCodeObject

            each.codeobj_class = CUDAStandaloneAtomicsCodeObject  # for synapses with one target
    device.insert_code("after_network_run", _emit_run(network, is_on_gpu=bool(toolkit)))
    network.run(0 * b2.ms, namespace={})
    device.build(".", compile=False, run=False, with_output=False)
    _write_translation_units("cu" if toolkit else "cpp")
    arrays = {
        f"{each.name}.{variable.name}": {
            "file": Path(device.get_array_filename(variable)).name,
            "dtype": np.dtype(variable.dtype).name,
            "is_state": not (variable.constant or variable.read_only),
        }
        for each in network.sorted_objects
        for variable in _get_arrays(each)
        if variable in device.arrays
    }
    Path("arrays.json").write_text(json.dumps(arrays))


def _restrict_search_paths() -> None:
    """Remove the Python environment's directories, because Brian2's makefile breaks on spaces."""
    cpp = b2.prefs.codegen.cpp
    cpp.include_dirs, cpp.library_dirs, cpp.runtime_library_dirs = [], ["."], []


def _get_arrays(each: Any) -> list[ArrayVariable]:
    variables = getattr(each, "variables", {}).items()
    return [
        variable
        for name, variable in variables
        if isinstance(variable, ArrayVariable)
        and (variable.name, getattr(variable.owner, "name", None)) == (name, each.name)
    ]


def _replace_constants(network: Any, namespaces: Any, constants: list[tuple[str, str]]) -> None:
    """Replace namespace entries with scalar variables, named `c0`, `c1`, ... in list order.

    As variables of their own groups, they would shadow the constants of incoming `Synapses`.
    """
    holder = b2.NeuronGroup(1, "", name=CONSTANTS_GROUP)
    for number, (owner, name) in enumerate(constants):
        dimensions = b2.get_dimensions(namespaces[owner][name])
        holder.variables.add_array(f"c{number}", 1, dimensions, constant=True, scalar=True)
        namespaces[owner][name] = holder.variables[f"c{number}"]
    for each in network.sorted_objects:
        group = getattr(each, "group", each)
        for name, value in (getattr(group, "namespace", None) or {}).items():
            if isinstance(value, Variable) and name not in group.variables:
                group.variables.indices[name] = "0"
    network.add(holder)


def _emit_run(network: Any, *, is_on_gpu: bool) -> str:
    """Return the code in `main` that names the groups' arrays for `driver.h`, and calls it."""
    lines = []
    for each in network.sorted_objects:
        for variable in _get_arrays(each) if isinstance(each, b2.NeuronGroup) else ():
            pointer = name = b2.get_device().get_array_name(variable, access_data=False)
            if is_on_gpu:
                is_event_space = variable.name in [f"_{event}space" for event in each.events]
                pointer = f"dev{name}[current_idx{name}]" if is_event_space else f"dev{name}"
            byte_count = variable.size * np.dtype(variable.dtype).itemsize
            array = f"{{[] {{ return (const void*){pointer}; }}, {byte_count}}}"
            lines.append(f'visattn::arrays["{each.name}.{variable.name}"] = {array};')
        for pathway in () if is_on_gpu else getattr(each, "_pathways", ()):
            name = pathway.name
            lines.append(f'if (std::ifstream file{{"{name}_queue"}}) file >> *{name}.queue[0];')
    clocks = sorted({f"&{each.clock.name}" for each in network.sorted_objects})
    return "\n".join([*lines, f"visattn::run_request(network, {{{', '.join(clocks)}}});"])


def _write_translation_units(extension: str) -> None:
    """Merge the sources into `steps` and `setup`, since parsing headers dominates compilation.

    Each code object gets a namespace, because they all define the same helper functions.
    """
    paths = sorted(Path("code_objects").glob(f"*.{extension}"))
    paths.sort(key=lambda path: path.stem.startswith("after_run_"))
    texts = "".join(path.read_text() for path in paths)
    lines = list(dict.fromkeys(re.findall(r'#include\s*[<"](?!code_objects/).*', texts)))
    for path in paths:
        # Brian2CUDA's code after a run calls its object's kernels.
        stem = path.stem.removeprefix("after_run_") if extension == "cu" else path.stem
        namespace = f"unit_{stem}"
        lines.append(f'namespace {namespace} {{\n#include "{path}"\n}}')
        for function in re.findall(r"void (\w+)\(\);", path.with_suffix(".h").read_text()):
            lines.append(f"void {function}() {{ {namespace}::{function}(); }}")
    main = Path(f"main.{extension}")
    others = sorted({*Path().glob(f"*.{extension}"), *Path("brianlib").glob("*.cpp")} - {main})
    Path(f"steps.{extension}").write_text("\n".join([*lines, ""]))
    setup = "".join(f'#include "{path}"\n' for path in (*others, "driver.h", main))
    Path(f"setup.{extension}").write_text(setup)


if __name__ == "__main__":
    generate_project(**json.load(sys.stdin))
