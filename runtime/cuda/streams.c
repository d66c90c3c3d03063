/* Ordering a launch against streams other than its own, for clients whose arrays come from several
 * libraries. A capture is never spoilt: what cannot be part of the graph is left undone. */
#include "runtime/cuda/device.h"
#include "runtime/internal.h"

static TileStatus enter_stream(ContextGuard *guard, void *stream, int device, TileError *error)
{
    CUcontext current;
    TRY(driver_start(&current, error));
    return guard_enter(guard, current, stream, device, error);
}

/* The query fails for the legacy stream while another is captured; then this one is not. */
bool stream_is_captured(void *stream)
{
    CUstreamCaptureStatus status;
    return driver_is_open() && driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

TileStatus event_record(void *stream, int device, void **event, TileError *error)
{
    ContextGuard guard;
    CUevent made = NULL;
    TRY(enter_stream(&guard, stream, device, error));
    TileStatus status =
        DRIVER(error, cuEventCreate, (&made, CU_EVENT_DISABLE_TIMING), "making an event");
    if (!status)
        status = DRIVER(error, cuEventRecord, (made, stream), "marking stream %p", stream);
    status = guard_leave(&guard, status, error);
    if (status && made)
        driver.cuEventDestroy(made);
    *event = made;
    return status;
}

/* A query would spoil another stream's capture, unless the thread says that it means no harm. */
bool event_release_if_passed(void *event)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (driver.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS)
        return false;
    bool passed = driver.cuEventQuery(event) != CUDA_ERROR_NOT_READY;
    if (passed)
        driver.cuEventDestroy(event);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return passed;
}

TileStatus stream_follow(void *later, void *earlier, int device, TileError *error)
{
    ContextGuard guard;
    void *event;
    TRY(driver_open(error));
    if (stream_is_captured(later) != stream_is_captured(earlier))
        return TILE_OK;
    TRY(event_record(earlier, device, &event, error));
    TileStatus status = enter_stream(&guard, later, device, error);
    if (!status) {
        status = DRIVER(error, cuStreamWaitEvent, (later, event, 0),
                        "ordering stream %p after stream %p", later, earlier);
        status = guard_leave(&guard, status, error);
    }
    driver.cuEventDestroy(event);
    return status;
}

TileStatus stream_drain(void *stream, int device, TileError *error)
{
    ContextGuard guard;
    TRY(enter_stream(&guard, stream, device, error));
    return guard_leave(
        &guard, DRIVER(error, cuStreamSynchronize, (stream), "waiting for the kernel"), error);
}

TileStatus relax_capture(CUstreamCaptureMode *saved, TileError *error)
{
    *saved = CU_STREAM_CAPTURE_MODE_RELAXED;
    return DRIVER(error, cuThreadExchangeStreamCaptureMode, (saved), "preparing to allocate");
}

TileStatus restore_capture(CUstreamCaptureMode saved, TileStatus status, TileError *error)
{
    CUresult result = driver.cuThreadExchangeStreamCaptureMode(&saved);
    TRY(status);
    return driver_check(error, result, "cuThreadExchangeStreamCaptureMode", "after allocating");
}

TileStatus capture_graph(CUstream stream, TileStatus (*queue)(void *data, CUstream, TileError *),
                         void *data, CUgraphExec *made, TileError *error)
{
    const char *step = "making a graph";
    CUgraph graph = NULL;
    TRY(DRIVER(error, cuStreamBeginCapture, (stream, CU_STREAM_CAPTURE_MODE_RELAXED), "%s", step));
    TileStatus status = queue(data, stream, error);
    CUresult ended = driver.cuStreamEndCapture(stream, &graph);
    if (!status)
        status = driver_check(error, ended, "cuStreamEndCapture", "%s", step);
    if (!status)
        status = DRIVER(error, cuGraphInstantiateWithFlags, (made, graph, 0), "%s", step);
    CUresult destroyed = graph ? driver.cuGraphDestroy(graph) : CUDA_SUCCESS;
    TRY(status);
    return driver_check(error, destroyed, "cuGraphDestroy", "%s", step);
}
