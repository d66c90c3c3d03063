/* See timing.h. Scratch copies keep each array's alignment and overlaps, so they get the entry that
 * the real call would. */
#include "runtime/tune/timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { ROTATED_BYTES = 300 << 20, MAX_SETS = 512, MAX_LAUNCHES = 1024, KEPT_ALIGNMENT = 256 };

static const double graph_seconds = 1e-3;

/* A step of cleaning up: it always runs, and its failure counts only if it is the first. */
#define RELEASE(status, error, call, handle)    \
    ((status) ? (driver.call(handle), (status)) \
              : DRIVER(error, call, (handle), "cleaning up after timing"))

TileStatus stopwatch_open(Stopwatch *watch, TileError *error)
{
    *watch = (Stopwatch){0};
    TRY(DRIVER(error, cuStreamCreate, (&watch->stream, CU_STREAM_NON_BLOCKING),
               "making a stream for timing"));
    for (int i = 0; i < COUNT_OF(watch->events); i++)
        TRY(DRIVER(error, cuEventCreate, (&watch->events[i], 0), "making an event for timing"));
    return TILE_OK;
}

TileStatus stopwatch_close(Stopwatch *watch, TileStatus status, TileError *error)
{
    if (!watch->stream)
        return status;
    status = RELEASE(status, error, cuStreamSynchronize, watch->stream);
    for (int i = 0; i < COUNT_OF(watch->events) && watch->events[i]; i++)
        status = RELEASE(status, error, cuEventDestroy, watch->events[i]);
    return RELEASE(status, error, cuStreamDestroy, watch->stream);
}

static int by_address(const void *a, const void *b)
{
    uint64_t first = ((const Span *)a)->begin, second = ((const Span *)b)->begin;
    return (first > second) - (first < second);
}

static uint64_t round_up(uint64_t size)
{
    return (size + KEPT_ALIGNMENT - 1) / KEPT_ALIGNMENT * KEPT_ALIGNMENT;
}

static void lay_out(Workload *w)
{
    Span spans[MAX_PARAMS];
    int count = w->arguments->count;
    memcpy(spans, w->arguments->spans, count * sizeof *spans);
    qsort(spans, count, sizeof *spans, by_address);
    for (int i = 0; i < count; i++) {
        Span *last = w->stretch_count ? &w->stretches[w->stretch_count - 1].span : NULL;
        if (last && spans[i].begin < last->end)
            last->end = MAX(last->end, spans[i].end);
        else if (spans[i].begin != spans[i].end)
            w->stretches[w->stretch_count++].span = spans[i];
    }
    for (int i = 0; i < w->stretch_count; i++) {
        Stretch *stretch = &w->stretches[i];
        stretch->offset = w->set_size + stretch->span.begin % KEPT_ALIGNMENT;
        w->set_size = round_up(stretch->offset + stretch->span.end - stretch->span.begin);
    }
    w->set_size = MAX(w->set_size, KEPT_ALIGNMENT);
    w->sets = (int)MIN((ROTATED_BYTES + w->set_size - 1) / w->set_size, MAX_SETS);
}

TileStatus workload_open(Workload *workload, const Arguments *arguments, TileError *error)
{
    *workload = (Workload){.arguments = arguments};
    lay_out(workload);
    uint64_t size = workload->sets * workload->set_size;
    return DRIVER(error, cuMemAlloc, (&workload->scratch, size),
                  "allocating %" PRIu64 " bytes for scratch copies", size);
}

static TileStatus drop_graph(Workload *w, TileStatus status, TileError *error)
{
    CUgraphExec graph = w->graph;
    w->graph = NULL;
    return graph ? RELEASE(status, error, cuGraphExecDestroy, graph) : status;
}

TileStatus workload_close(Workload *workload, TileStatus status, TileError *error)
{
    status = drop_graph(workload, status, error);
    return workload->scratch ? RELEASE(status, error, cuMemFree, workload->scratch) : status;
}

static TileStatus copy(CUdeviceptr to, CUdeviceptr from, uint64_t size, CUstream stream,
                       TileError *error)
{
    return DRIVER(error, cuMemcpyDtoDAsync, (to, from, size, stream),
                  "making a scratch copy of %" PRIu64 " bytes", size);
}

static TileStatus fill(const Workload *w, CUstream stream, TileError *error)
{
    for (int i = 0; i < w->stretch_count; i++) {
        Span span = w->stretches[i].span;
        TRY(copy(w->scratch + w->stretches[i].offset, span.begin, span.end - span.begin, stream,
                 error));
    }
    for (int done = 1; done < w->sets; done *= 2)
        TRY(copy(w->scratch + done * w->set_size, w->scratch,
                 MIN(done, w->sets - done) * w->set_size, stream, error));
    return TILE_OK;
}

static TileStatus launch_on_set(const Workload *w, int set, CUstream stream, TileError *error)
{
    const Arguments *arguments = w->arguments;
    TileArg args[MAX_PARAMS];
    for (int i = 0; i < arguments->count; i++) {
        Span span = arguments->spans[i];
        args[i] = arguments->args[i].given ? arguments->passed[i] : tile_none();
        for (const Stretch *stretch = w->stretches; stretch < w->stretches + w->stretch_count;
             stretch++)
            if (span.begin >= stretch->span.begin && span.begin < stretch->span.end)
                args[i].value.u +=
                    w->scratch + set * w->set_size + stretch->offset - stretch->span.begin;
    }
    return launch_choice(w->kernel, w->choice, args, arguments->count, stream, error);
}

static TileStatus capture(Workload *w, CUstream stream, TileError *error)
{
    CUgraph graph = NULL;
    TRY(drop_graph(w, TILE_OK, error));
    TRY(DRIVER(error, cuStreamBeginCapture, (stream, CU_STREAM_CAPTURE_MODE_RELAXED),
               "capturing a graph"));
    TileStatus status = TILE_OK;
    for (int i = 0; i < w->launches && !status; i++)
        status = launch_on_set(w, i % w->sets, stream, error);
    CUresult ended = driver.cuStreamEndCapture(stream, &graph);
    if (!status)
        status = driver_check(error, ended, "cuStreamEndCapture", "capturing a graph");
    if (!status)
        status = DRIVER(error, cuGraphInstantiateWithFlags, (&w->graph, graph, 0),
                        "preparing a graph of %d launches", w->launches);
    return graph ? RELEASE(status, error, cuGraphDestroy, graph) : status;
}

static int by_value(const void *a, const void *b)
{
    float first = *(const float *)a, second = *(const float *)b;
    return (first > second) - (first < second);
}

static TileStatus replay_graph(const Workload *w, CUstream stream, TileError *error)
{
    return DRIVER(error, cuGraphLaunch, (w->graph, stream), "replaying a graph");
}

static TileStatus mark(Stopwatch *watch, int index, TileError *error)
{
    return DRIVER(error, cuEventRecord, (watch->events[index], watch->stream), "marking the time");
}

/* All is queued at once, behind a replay that is not timed, so the GPU never waits for the host. */
static TileStatus replay(Stopwatch *watch, Workload *workloads, int count, int replays,
                         TileError *error)
{
    float milliseconds[REPLAYS];
    for (int i = 0; i < count; i++)
        TRY(replay_graph(&workloads[i], watch->stream, error));
    TRY(mark(watch, 0, error));
    for (int i = 0; i < replays * count; i++) {
        TRY(replay_graph(&workloads[i % count], watch->stream, error));
        TRY(mark(watch, i + 1, error));
    }
    TRY(wait_for_stream(workloads[0].kernel->module, watch->stream, error));
    for (int i = 0; i < count; i++) {
        for (int round = 0; round < replays; round++) {
            const CUevent *events = &watch->events[round * count + i];
            TRY(DRIVER(error, cuEventElapsedTime, (&milliseconds[round], events[0], events[1]),
                       "reading the time"));
        }
        qsort(milliseconds, replays, sizeof *milliseconds, by_value);
        workloads[i].seconds = MAX(milliseconds[replays / 2] * 1e-3 / workloads[i].launches, 1e-9);
    }
    return TILE_OK;
}

/* Grows the graph until it lasts long enough. */
static TileStatus prepare(Stopwatch *watch, Workload *w, TileError *error)
{
    TRY(fill(w, watch->stream, error));
    for (w->launches = 1;;) {
        TRY(capture(w, watch->stream, error));
        TRY(replay(watch, w, 1, 1, error));
        if (w->launches == MAX_LAUNCHES || w->launches * w->seconds >= graph_seconds)
            return TILE_OK;
        w->launches = (int)MIN(ceil(1.1 * graph_seconds / w->seconds), MAX_LAUNCHES);
    }
}

TileStatus time_workloads(Stopwatch *watch, Workload *workloads, int count, TileError *error)
{
    for (int i = 0; i < count; i++)
        TRY(prepare(watch, &workloads[i], error));
    return replay(watch, workloads, count, REPLAYS, error);
}
