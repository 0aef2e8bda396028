//! Streams, events, capture and graphs, whose handles are the driver's own.

use crate::driver;
use crate::prelude::*;

entry_points! {
    in_context [cudaStreamCreate] (out: usize) { cu!(cuStreamCreate 2000, out, 0) }
    in_context [cudaStreamCreateWithFlags] (out: usize, flags: u32) { cu!(cuStreamCreate 2000, out, flags) }
    in_context [cudaStreamCreateWithPriority] (out: usize, flags: u32, priority: i32) { cu!(cuStreamCreateWithPriority 5050, out, flags, priority) }
    in_context [cudaStreamDestroy] (stream: usize) { cu!(cuStreamDestroy 4000, stream) }
    in_context [cudaStreamGetPriority, cudaStreamGetPriority_ptsz] (stream: usize, out: usize) { cu!(cuStreamGetPriority 7000, stream, out) }
    in_context [cudaStreamQuery, cudaStreamQuery_ptsz] (stream: usize) { cu!(cuStreamQuery 7000, stream) }
    in_context [cudaStreamSynchronize, cudaStreamSynchronize_ptsz] (stream: usize) { cu!(cuStreamSynchronize 7000, stream) }
    in_context [cudaStreamWaitEvent, cudaStreamWaitEvent_ptsz] (stream: usize, event: usize, flags: u32) {
        cu!(cuStreamWaitEvent 7000, stream, event, flags)
    }
    in_context [cudaStreamAddCallback, cudaStreamAddCallback_ptsz] (stream: usize, callback: usize, data: usize, flags: u32) {
        cu!(cuStreamAddCallback 7000, stream, callback, data, flags)
    }
    in_context [cudaLaunchHostFunc, cudaLaunchHostFunc_ptsz] (stream: usize, function: usize, data: usize) {
        cu!(cuLaunchHostFunc 10000, stream, function, data)
    }

    in_context [cudaEventCreate] (out: usize) { cu!(cuEventCreate 2000, out, 0) }
    in_context [cudaEventCreateWithFlags] (out: usize, flags: u32) { cu!(cuEventCreate 2000, out, flags) }
    in_context [cudaEventDestroy] (event: usize) { cu!(cuEventDestroy 4000, event) }
    in_context [cudaEventRecord, cudaEventRecord_ptsz] (event: usize, stream: usize) { cu!(cuEventRecord 7000, event, stream) }
    in_context [cudaEventRecordWithFlags, cudaEventRecordWithFlags_ptsz] (event: usize, stream: usize, flags: u32) {
        cu!(cuEventRecordWithFlags 11010, event, stream, flags)
    }
    anytime [cudaEventQuery] (event: usize) { cu!(cuEventQuery 2000, event) }
    anytime [cudaEventSynchronize] (event: usize) { cu!(cuEventSynchronize 2000, event) }
    anytime [cudaEventElapsedTime] (millis: usize, start: usize, end: usize) { cu!(cuEventElapsedTime 12080, millis, start, end) }

    in_context [cudaStreamBeginCapture, cudaStreamBeginCapture_ptsz] (stream: usize, mode: i32) { cu!(cuStreamBeginCapture 10010, stream, mode) }
    in_context [cudaStreamEndCapture, cudaStreamEndCapture_ptsz] (stream: usize, graph: usize) { cu!(cuStreamEndCapture 10000, stream, graph) }
    in_context [cudaStreamIsCapturing, cudaStreamIsCapturing_ptsz] (stream: usize, status: usize) { cu!(cuStreamIsCapturing 10000, stream, status) }
    in_context [cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_ptsz]
    (stream: usize, status: usize, id: usize, graph: usize, nodes: usize, edges: usize, count: usize) {
        cu!(cuStreamGetCaptureInfo 12030, stream, status, id, graph, nodes, edges, count)
    }
    anytime [cudaThreadExchangeStreamCaptureMode] (mode: usize) {
        driver::device_count()?;
        cu!(cuThreadExchangeStreamCaptureMode 10010, mode)
    }

    in_context [cudaGraphInstantiate, cudaGraphInstantiateWithFlags] (out: usize, graph: usize, flags: u64) {
        cu!(cuGraphInstantiateWithFlags 11040, out, graph, flags)
    }
    in_context [cudaGraphLaunch, cudaGraphLaunch_ptsz] (executable: usize, stream: usize) { cu!(cuGraphLaunch 10000, executable, stream) }
    anytime [cudaGraphGetNodes] (graph: usize, nodes: usize, count: usize) { cu!(cuGraphGetNodes 10000, graph, nodes, count) }
    anytime [cudaGraphDestroy] (graph: usize) { cu!(cuGraphDestroy 10000, graph) }
    anytime [cudaGraphExecDestroy] (executable: usize) { cu!(cuGraphExecDestroy 10000, executable) }
}
