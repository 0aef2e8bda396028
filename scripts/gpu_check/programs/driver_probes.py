"""Asks the driver one question, untraced, and prints what happened as JSON."""

from __future__ import annotations

import ctypes
import json
import os
import struct
import sys
from ctypes import byref, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

KERNELS = Path(__file__).resolve().parents[3] / "src/cli/selftest/kernels.ptx"
MASK = "CUDA_VISIBLE_DEVICES"
ONE_THREAD = (1, 1, 1, 1, 1, 1, 0, None, None, None)

cuda = ctypes.CDLL("libcuda.so.1")


def attempt(name: str, *arguments: Any) -> int | None:
    """The call's result, or None if the driver lacks the function."""
    function = getattr(cuda, name, None)
    return None if function is None else int(function(*arguments))


def call(name: str, *arguments: Any) -> None:
    result = attempt(name, *arguments)
    if result != 0:
        sys.exit(f"{name} is absent" if result is None else f"{name} returned {result}")


def make(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def number(name: str, *arguments: Any) -> int:
    value = c_int()
    call(name, byref(value), *arguments)
    return value.value


def start() -> None:
    call("cuInit", 0)
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", number("cuDeviceGet", 0)))


def capability() -> int:
    major, minor = (number("cuDeviceGetAttribute", which, 0) for which in (75, 76))
    return major * 10 + minor


def describe() -> dict[str, Any]:
    call("cuInit", 0)
    return {"capability": capability(), "devices": number("cuDeviceGetCount")}


def visible() -> dict[str, Any]:
    result = attempt("cuInit", 0)
    return {"cuInit": result, "devices": 0 if result else number("cuDeviceGetCount")}


def mask_before_init() -> dict[str, Any]:
    number("cuDriverGetVersion")
    os.environ[MASK] = ""
    return visible()


def mask_after_init() -> dict[str, Any]:
    call("cuInit", 0)
    os.environ[MASK] = ""
    return visible()


def order() -> dict[str, Any]:
    call("cuInit", 0)
    devices = range(number("cuDeviceGetCount"))
    domain, bus, slot = 50, 33, 34
    places = [
        [number("cuDeviceGetAttribute", part, device) for part in (domain, bus, slot)]
        for device in devices
    ]
    return {"devices": len(places), "in PCI order": places == sorted(places)}


def after_fork() -> dict[str, Any]:
    call("cuInit", 0)
    reader, writer = os.pipe()
    if os.fork() == 0:
        results = {
            "cuInit": attempt("cuInit", 0),
            "cuDeviceGetCount": attempt("cuDeviceGetCount", byref(c_int())),
            "cuDevicePrimaryCtxRetain": attempt(
                "cuDevicePrimaryCtxRetain", byref(c_void_p()), 0
            ),
        }
        os.write(writer, json.dumps(results).encode())
        os._exit(0)
    os.close(writer)
    return dict(json.loads(os.read(reader, 4096)))


def read_safely(word: c_uint32) -> int | None:
    """Through a pipe, so that memory that is gone gives an error and not a crash."""
    reader, writer = os.pipe()
    try:
        os.write(writer, word)
    except OSError:
        return None
    return int.from_bytes(os.read(reader, 4), sys.byteorder)


def after_fault() -> dict[str, Any]:
    start()
    module = make("cuModuleLoadData", KERNELS.read_bytes())
    kernel = make("cuModuleGetFunction", module, b"illegal_address")
    event, never_recorded = make("cuEventCreate", 0), make("cuEventCreate", 2)
    call("cuEventRecord", event, None)
    pinned = make("cuMemHostAlloc", c_size_t(4096), 3)
    word = ctypes.cast(pinned, ctypes.POINTER(c_uint32)).contents
    word.value = 1234
    attempt("cuLaunchKernel", kernel, *ONE_THREAD)
    fault = attempt("cuCtxSynchronize")
    if not fault:
        sys.exit("the kernel did not fault")
    return {
        "fault": fault,
        "cuFuncGetName": attempt("cuFuncGetName", byref(c_void_p()), kernel),
        "cuEventQuery": attempt("cuEventQuery", event),
        "cuEventQuery, never recorded": attempt("cuEventQuery", never_recorded),
        "pinned memory intact": read_safely(word) == 1234,
    }


def foreign_fatbin() -> bytes:
    """A fatbin whose only PTX is for another GPU."""
    tied = capability() >= 100
    target, minor, suffix = (90, 0, "a") if tied else (100, 6, "")
    text = (
        f".version 8.{minor}\n.target sm_{target}{suffix}\n.address_size 64\n"
        ".visible .entry foreign()\n{\nret;\n}\n"
    ).encode()
    text += bytes(8 - len(text) % 8)
    flags = 0x100011 if tied else 0x11
    entry = struct.pack("<HHIQ4xI", 1, 0x101, 80, len(text), 64)
    entry += struct.pack("<HHI8xQ16xI12x", minor, 8, target, flags, 72) + text
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry


def missing_image() -> dict[str, Any]:
    start()
    image, library, kernel = foreign_fatbin(), c_void_p(), c_void_p()
    no_options = (None, None, 0, None, None, 0)
    results: dict[str, Any] = {}
    for name, *arguments in (
        ("cuLibraryLoadData", byref(library), image, *no_options),
        ("cuLibraryGetKernel", byref(kernel), library, b"foreign"),
    ):
        results[name] = attempt(str(name), *arguments)
        if results[name] != 0:
            return results
    for name, *arguments in (
        ("cuLibraryGetModule", byref(c_void_p()), library),
        ("cuKernelGetFunction", byref(c_void_p()), kernel),
        ("cuKernelGetAttribute", byref(c_int()), 0, kernel, 0),
        ("cuLaunchKernel", kernel, *ONE_THREAD),
    ):
        results[name] = attempt(str(name), *arguments)
    return results


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
