"""Driver calls that raise when they fail. Importing this makes no CUDA call."""

import ctypes
import os
import subprocess
import sys
import threading

driver = ctypes.CDLL("libcuda.so.1")
size = ctypes.c_size_t


def call(name, *arguments):
    if code := getattr(driver, name)(*arguments):
        raise RuntimeError(f"{name} returned {code}")


def new(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


def use(device):
    call("cuInit", 0)
    call("cuCtxSetCurrent", new("cuDevicePrimaryCtxRetain", device))


def allocate(count):
    return new("cuMemAlloc_v2", size(count))


def ptx(name, target="sm_50"):
    entry = f".visible .entry {name}(.param .u64 data)\n{{\nret;\n}}\n"
    return f".version 6.0\n.target {target}\n{entry}".encode()


def kernel(name, target="sm_50"):
    module = new("cuModuleLoadData", ptx(name, target))
    return new("cuModuleGetFunction", module, name.encode())


def arguments_for(data):
    return ctypes.pointer(ctypes.pointer(data or ctypes.c_void_p()))


def launch(function, stream=None, data=None):
    shape = (1, 1, 1, 32, 1, 1, 0)
    call("cuLaunchKernel", function, *shape, stream, arguments_for(data), None)


def launch_in_clusters(function, blocks, cluster):
    attribute = (ctypes.c_uint * 18)(4, 0, cluster, 1, 1)
    one, block = 1 << 32, 32 << 32
    words = (blocks | one, 1 | block, 1 | one, 0, 0, ctypes.addressof(attribute), 1)
    call("cuLaunchKernelEx", (size * 7)(*words), function, arguments_for(None), None)


def in_thread(work):
    """Gives what the work raised, if anything."""
    raised = []

    def run():
        try:
            work()
        except RuntimeError as error:
            raised.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return raised


def local_rank(count):
    """Runs this script once for each rank, in turn. Only the ranks return."""
    if "RANK" in os.environ:
        return int(os.environ["RANK"])
    statuses = []
    for rank in map(str, range(count)):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": str(count)}
        command = [sys.executable, "-B", sys.argv[0]]
        statuses.append(subprocess.call(command, env=os.environ | place))
    sys.exit(max(statuses))
