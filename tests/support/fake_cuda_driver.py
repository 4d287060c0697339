"""A fake CUDA driver with three GPUs, which has only the functions that visattn calls."""

import subprocess

from visattn import gpus

# The attribute numbers are those of cuda.h. CUDA_VISIBLE_DEVICES ends at its first invalid entry.
_SOURCE = """
#include <stdlib.h>
#include <string.h>
static const char* get_ids() {
    return getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1,2";
}
static int count_devices() {
    int count = 0;
    for (const char* id = get_ids(); *id >= '0' && *id <= '2'; id += id[1] ? 2 : 1) count++;
    return count;
}
int cuInit(unsigned flags) { return count_devices() ? 0 : 100; }
int cuGetErrorString(int code, const char** text) { *text = "no device is detected"; return 0; }
int cuDriverGetVersion(int* version) { *version = atoi(getenv("FAKE_CUDA_VERSION")); return 0; }
int cuDeviceGetCount(int* count) { *count = count_devices(); return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = get_ids()[2 * ordinal] - '0'; return 0; }
int cuDeviceGetName(char* name, int size, int id) { name[0] = 'A' + id, name[1] = 0; return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int id) { *bytes = (id ? 8ul : 80ul) << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int id) {
    if (attribute == 16) *value = id ? 28 : 132;
    if (attribute == 20) *value = id == 1 ? 3 : 0;
    if (attribute == 75) *value = 9 - id;
    if (attribute == 76) *value = id == 1 ? 6 : 0;
    return 0;
}
"""


def install(monkeypatch, directory):
    """Compile the driver in `directory`, and use it for the duration of one test."""
    library = str(directory / "driver.so")
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", library], input=_SOURCE.encode(), check=True
    )
    monkeypatch.setattr(gpus, "_DRIVER_LIBRARY", library)
    monkeypatch.setenv("FAKE_CUDA_VERSION", "13000")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
