/* The parts of CUDA's driver and runtime APIs that the test hosts use, and a few helpers, so that
 * the quick tests need no file of NVIDIA's. Functions go by their exported names. */
#ifndef CUDA_API_H
#define CUDA_API_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int CUresult, CUdevice, cudaError_t;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUmodule, *CUfunction, *CUlibrary, *CUkernel;
typedef void *CUgraph, *CUgraphNode, *CUgraphExec;
typedef void *cudaStream_t, *cudaEvent_t, *cudaGraph_t, *cudaGraphExec_t, *cudaKernel_t;
typedef struct { unsigned x, y, z; } dim3;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)
#define CU_LAUNCH_PARAM_END ((void *)0)
#define CU_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define CU_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)
enum { CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING };
enum { CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED };
enum { CU_EVENT_DISABLE_TIMING = 2, CU_MEMHOSTALLOC_DEVICEMAP = 2, CU_MEM_ATTACH_GLOBAL = 1 };
enum { CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2 };
enum { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
enum { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    void *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    CUkernel kern; /* This and the next are read by the _v2 functions only. */
    CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;

typedef struct { int result; CUgraphNode errorNode, errorFromNode; } CUgraphExecUpdateResultInfo;

typedef struct {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    void *attrs;
    unsigned numAttrs;
} cudaLaunchConfig_t;

typedef struct { size_t sharedSizeBytes, constSizeBytes, localSizeBytes; int maxThreadsPerBlock, numRegs, rest[28]; } cudaFuncAttributes;

/* Declares a function and its per-thread form. */
#define WITH_PTSZ(name, arguments) int name arguments; int name##_ptsz arguments
#define LAUNCH_SHAPE unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared

/* ---- Driver ---- */

CUresult cuInit(unsigned);
CUresult cuDriverGetVersion(int *);
CUresult cuGetErrorName(CUresult, const char **);
CUresult cuGetProcAddress(const char *, void **, int version, uint64_t flags);
CUresult cuGetProcAddress_v2(const char *, void **, int version, uint64_t flags, int *status);
CUresult cuGetExportTable(const void **, const void *id);
CUresult cuLogsDumpToMemory(unsigned *position, char *, size_t *, unsigned);
CUresult cuDeviceGetCount(int *);
CUresult cuDeviceGet(CUdevice *, int);
CUresult cuDeviceGetName(char *, int, CUdevice);
CUresult cuDeviceGetAttribute(int *, int, CUdevice);
CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice);
CUresult cuDevicePrimaryCtxReset_v2(CUdevice);
CUresult cuCtxCreate_v2(CUcontext *, unsigned, CUdevice);
CUresult cuCtxDestroy_v2(CUcontext);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuCtxGetCurrent(CUcontext *);
CUresult cuCtxPushCurrent_v2(CUcontext);
CUresult cuCtxPopCurrent_v2(CUcontext *);
CUresult cuCtxGetDevice(CUdevice *);
CUresult cuCtxSynchronize(void);
CUresult cuCtxSynchronize_v2(CUcontext);
CUresult cuCtxWaitEvent(CUcontext, CUevent);
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned);
CUresult cuCtxDisablePeerAccess(CUcontext);

CUresult cuStreamCreate(CUstream *, unsigned);
CUresult cuStreamDestroy_v2(CUstream);
WITH_PTSZ(cuStreamSynchronize, (CUstream));
WITH_PTSZ(cuStreamQuery, (CUstream));
WITH_PTSZ(cuStreamWaitEvent, (CUstream, CUevent, unsigned));
WITH_PTSZ(cuStreamWriteValue32_v2, (CUstream, CUdeviceptr, uint32_t, unsigned));
WITH_PTSZ(cuStreamWaitValue32_v2, (CUstream, CUdeviceptr, uint32_t, unsigned));
WITH_PTSZ(cuStreamAddCallback, (CUstream, void (*)(CUstream, CUresult, void *), void *, unsigned));
WITH_PTSZ(cuLaunchHostFunc, (CUstream, void (*)(void *), void *));
CUresult cuEventCreate(CUevent *, unsigned);
CUresult cuEventDestroy_v2(CUevent);
WITH_PTSZ(cuEventRecord, (CUevent, CUstream));
CUresult cuEventQuery(CUevent);
CUresult cuEventSynchronize(CUevent);
CUresult cuEventElapsedTime(float *, CUevent, CUevent);

CUresult cuMemAlloc_v2(CUdeviceptr *, size_t);
CUresult cuMemAllocManaged(CUdeviceptr *, size_t, unsigned);
CUresult cuMemFree_v2(CUdeviceptr);
WITH_PTSZ(cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream));
WITH_PTSZ(cuMemFreeAsync, (CUdeviceptr, CUstream));
CUresult cuMemHostAlloc(void **, size_t, unsigned);
CUresult cuMemFreeHost(void *);
CUresult cuMemHostRegister_v2(void *, size_t, unsigned);
CUresult cuMemHostUnregister(void *);
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *, void *, unsigned);
CUresult cuMemGetInfo_v2(size_t *, size_t *);
CUresult cuPointerGetAttribute(void *, int, CUdeviceptr);
WITH_PTSZ(cuMemPrefetchAsync, (CUdeviceptr, size_t, CUdevice, CUstream));
CUresult cuMemcpyHtoD_v2(CUdeviceptr, const void *, size_t);
CUresult cuMemcpyDtoH_v2(void *, CUdeviceptr, size_t);
WITH_PTSZ(cuMemcpyAsync, (CUdeviceptr, CUdeviceptr, size_t, CUstream));
WITH_PTSZ(cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void *, size_t, CUstream));
WITH_PTSZ(cuMemcpyDtoHAsync_v2, (void *, CUdeviceptr, size_t, CUstream));
WITH_PTSZ(cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream));
CUresult cuMemsetD8_v2(CUdeviceptr, unsigned char, size_t);
WITH_PTSZ(cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream));

CUresult cuModuleLoad(CUmodule *, const char *path);
CUresult cuModuleLoadData(CUmodule *, const void *);
CUresult cuModuleLoadDataEx(CUmodule *, const void *, unsigned, int *, void **);
CUresult cuModuleLoadFatBinary(CUmodule *, const void *);
CUresult cuModuleUnload(CUmodule);
CUresult cuModuleGetFunction(CUfunction *, CUmodule, const char *);
CUresult cuLibraryLoadData(CUlibrary *, const void *, int *, void **, unsigned, int *, void **, unsigned);
CUresult cuLibraryUnload(CUlibrary);
CUresult cuLibraryGetKernel(CUkernel *, CUlibrary, const char *);
CUresult cuLibraryGetModule(CUmodule *, CUlibrary);
CUresult cuKernelGetFunction(CUfunction *, CUkernel);
CUresult cuFuncGetName(const char **, CUfunction);
CUresult cuFuncGetParamInfo(CUfunction, size_t index, size_t *offset, size_t *size);
CUresult cuFuncGetAttribute(int *, int, CUfunction);
CUresult cuFuncSetAttribute(CUfunction, int, int);
WITH_PTSZ(cuLaunchKernel, (CUfunction, LAUNCH_SHAPE, CUstream, void **arguments, void **extra));
WITH_PTSZ(cuLaunchKernelEx, (const CUlaunchConfig *, CUfunction, void **arguments, void **extra));
WITH_PTSZ(cuLaunchCooperativeKernel, (CUfunction, LAUNCH_SHAPE, CUstream, void **arguments));

WITH_PTSZ(cuStreamBeginCapture_v2, (CUstream, int mode));
WITH_PTSZ(cuStreamBeginRecaptureToGraph, (CUstream, int mode, CUgraph, void *callback, void *data));
WITH_PTSZ(cuStreamEndCapture, (CUstream, CUgraph *));
WITH_PTSZ(cuStreamIsCapturing, (CUstream, int *));
CUresult cuThreadExchangeStreamCaptureMode(int *);
CUresult cuGraphCreate(CUgraph *, unsigned);
CUresult cuGraphClone(CUgraph *, CUgraph);
CUresult cuGraphDestroy(CUgraph);
CUresult cuGraphGetNodes(CUgraph, CUgraphNode *, size_t *);
CUresult cuGraphAddKernelNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *);
CUresult cuGraphAddKernelNode_v2(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *);
CUresult cuGraphAddChildGraphNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraph child);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, unsigned long long);
CUresult cuGraphExecUpdate_v2(CUgraphExec, CUgraph, CUgraphExecUpdateResultInfo *);
CUresult cuGraphExecDestroy(CUgraphExec);
WITH_PTSZ(cuGraphLaunch, (CUgraphExec, CUstream));

/* ---- Runtime ---- */

void **__cudaRegisterFatBinary(void *wrapper);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
void __cudaRegisterFunction(void **, const void *stub, const char *, const char *name, int, void *, void *, void *, void *, int *);
cudaError_t __cudaGetKernel(cudaKernel_t *, const void *stub);
WITH_PTSZ(__cudaLaunchKernel, (cudaKernel_t, dim3, dim3, void **, size_t, cudaStream_t));
WITH_PTSZ(cudaLaunchKernel, (const void *stub, dim3, dim3, void **, size_t, cudaStream_t));
WITH_PTSZ(cudaLaunchCooperativeKernel, (const void *stub, dim3, dim3, void **, size_t, cudaStream_t));
WITH_PTSZ(cudaLaunchKernelExC, (const cudaLaunchConfig_t *, const void *stub, void **));
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *stub);
cudaError_t cudaFuncSetAttribute(const void *stub, int, int);
cudaError_t cudaGetLastError(void);
cudaError_t cudaPeekAtLastError(void);
const char *cudaGetErrorString(cudaError_t);
cudaError_t cudaRuntimeGetVersion(int *);
cudaError_t cudaDriverGetVersion(int *);
cudaError_t cudaGetDeviceCount(int *);
cudaError_t cudaSetDevice(int);
cudaError_t cudaGetDevice(int *);
cudaError_t cudaDeviceSynchronize(void);
cudaError_t cudaDeviceReset(void);
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned);
cudaError_t cudaMalloc(void **, size_t);
cudaError_t cudaMallocManaged(void **, size_t, unsigned);
cudaError_t cudaHostAlloc(void **, size_t, unsigned);
cudaError_t cudaFree(void *);
cudaError_t cudaMemcpy(void *, const void *, size_t, int kind);
cudaError_t cudaMemcpyAsync(void *, const void *, size_t, int kind, cudaStream_t);
cudaError_t cudaStreamCreate(cudaStream_t *);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *, unsigned);
WITH_PTSZ(cudaStreamSynchronize, (cudaStream_t));
cudaError_t cudaStreamQuery(cudaStream_t);
cudaError_t cudaEventCreate(cudaEvent_t *);
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t);
cudaError_t cudaEventQuery(cudaEvent_t);
cudaError_t cudaEventSynchronize(cudaEvent_t);
cudaError_t cudaStreamBeginCapture(cudaStream_t, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *, cudaGraph_t, unsigned long long);
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t);

#ifdef __cplusplus
}
#endif

/* ---- Helpers ---- */

/* Exits with status 1 unless the call returns `wanted`. */
#define EXPECT(wanted, call) \
    do { \
        int result_ = (call); \
        if (result_ != (wanted)) { \
            fprintf(stderr, "%s:%d: %s returned %d\n", __FILE__, __LINE__, #call, result_); \
            exit(1); \
        } \
    } while (0)
#define CHECK(call) EXPECT(0, call)

/* Launches one block of 32 threads, for a kernel with no parameters. */
#define LAUNCH(function, stream) cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, NULL, NULL)

static inline dim3 dim(unsigned x, unsigned y, unsigned z) {
    dim3 size = {x, y, z};
    return size;
}

/* Initialises the driver and makes a device's primary context current. */
static inline CUcontext init_context(int ordinal) {
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, ordinal));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    return context;
}

static inline CUstream new_stream(unsigned flags) {
    CUstream stream;
    CHECK(cuStreamCreate(&stream, flags));
    return stream;
}

/* Loads an empty kernel from PTX text. `parameters` is like ".param .u64 out, .param .u32 n". */
static inline CUfunction load_kernel_with(const char *name, const char *parameters) {
    char ptx[4096];
    CUmodule module;
    CUfunction function;
    snprintf(ptx, sizeof ptx, ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry %s(%s)\n{\n  ret;\n}\n", name, parameters);
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUfunction load_kernel(const char *name) { return load_kernel_with(name, ""); }

typedef struct {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t payload_size;
    uint32_t compressed_size, unused;
    uint16_t minor, major;
    uint32_t target;
    uint64_t name, flags, reserved, plain_size;
    char payload[64];
} FatbinEntry;

typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
    FatbinEntry entries[8];
} Fatbin;

typedef struct {
    uint32_t magic, version;
    const Fatbin *fatbin;
    void *unused;
} FatbinWrapper;

/* Makes a fatbin with true headers and no code, from targets such as "sm_70 sm_90a compute_80".
 * PTX is ISA 7.0 unless a version follows, as in "compute_80:9.1". Up to 16 of them lie inside the
 * calling program or library, as nvcc's do, and any more on the heap. */
static inline FatbinWrapper *make_fatbin(const char *targets) {
    typedef struct { FatbinWrapper wrapper; Fatbin fatbin; } Slot;
    static Slot slots[16];
    static int used;
    int index = __atomic_fetch_add(&used, 1, __ATOMIC_RELAXED);
    Slot *slot = index < 16 ? &slots[index] : (Slot *)calloc(1, sizeof(Slot));
    FatbinEntry *entry = slot->fatbin.entries;
    for (const char *at = targets; (at = strchr(at, '_')) && entry < slot->fatbin.entries + 8; entry++) {
        int is_ptx = at[-1] == 'e';
        char *rest;
        entry->kind = is_ptx ? 1 : 2;
        entry->version = 0x101;
        entry->header_size = offsetof(FatbinEntry, payload);
        entry->payload_size = sizeof entry->payload;
        entry->target = (uint32_t)strtoul(at + 1, &rest, 10);
        entry->flags = 0x11 | (*rest == 'a' ? 0x100000 : *rest == 'f' ? 0x200000 : 0);
        entry->major = is_ptx ? 7 : 1;
        sscanf(rest + (*rest == 'a' || *rest == 'f'), ":%hu.%hu", &entry->major, &entry->minor);
        if (is_ptx)
            snprintf(entry->payload, sizeof entry->payload, ".version %u.%u\n.target sm_%u\n", entry->major, entry->minor, entry->target);
        else
            memcpy(entry->payload, "\177ELF", 4);
        slot->fatbin.size += sizeof *entry;
        at = rest;
    }
    slot->fatbin.magic = 0xBA55ED50;
    slot->fatbin.version = 1;
    slot->fatbin.header_size = offsetof(Fatbin, entries);
    slot->wrapper.magic = 0x466243B1;
    slot->wrapper.version = 1;
    slot->wrapper.fatbin = &slot->fatbin;
    return &slot->wrapper;
}

/* Registers a kernel with the runtime, in a fatbin of its own. `stub` is any address in the
 * caller's file, usually an empty function, and is what cudaLaunchKernel takes. */
static inline void **register_kernel(const void *stub, const char *name, const char *targets) {
    void **handle = __cudaRegisterFatBinary(make_fatbin(targets));
    __cudaRegisterFunction(handle, stub, name, name, -1, NULL, NULL, NULL, NULL, NULL);
    __cudaRegisterFatBinaryEnd(handle);
    return handle;
}

#endif
