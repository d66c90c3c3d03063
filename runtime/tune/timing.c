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

static uint64_t round_up(uint64_t size)
{
    return (size + KEPT_ALIGNMENT - 1) / KEPT_ALIGNMENT * KEPT_ALIGNMENT;
}

static void lay_out(Workload *w, const Piece *pieces, size_t count)
{
    for (const Piece *at = pieces; at < pieces + count; at++) {
        Span *last = w->stretch_count ? &w->stretches[w->stretch_count - 1].span : NULL;
        if (last && at->span.begin < last->end)
            last->end = MAX(last->end, at->span.end);
        else
            w->stretches[w->stretch_count++].span = at->span;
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
    size_t count;
    Piece *pieces = sort_arrays(arguments, &count);
    *workload = (Workload){.arguments = arguments};
    if (pieces && (workload->stretches = malloc((count + 1) * sizeof(Stretch))))
        lay_out(workload, pieces, count);
    free(pieces);
    if (!workload->stretches)
        return error_no_memory(error);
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
    free(workload->stretches);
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

static int holds_address(const void *address, const void *stretch)
{
    Span span = ((const Stretch *)stretch)->span;
    return (*(const uint64_t *)address >= span.end) - (*(const uint64_t *)address < span.begin);
}

typedef struct {
    const Workload *w;
    int set;
    TileArg args[MAX_PARAMS];
} Moving;

static void move_to_set(Context *c, void *data)
{
    Moving *m = data;
    const Workload *w = m->w;
    const Arguments *arguments = w->arguments;
    for (int i = 0; i < arguments->count; i++)
        m->args[i] = arguments->args[i].given ? arguments->passed[i] : tile_none();
    copy_lists(c, m->args, (size_t)arguments->count);
    for (int i = 0; i < arguments->count; i++) {
        TileArg *arrays = arguments->params[i].list ? m->args[i].value.data : &m->args[i];
        for (int64_t j = 0; j < count_arrays(arguments, i); j++) {
            uint64_t begin = span_at(arguments, i, j).begin;
            const Stretch *stretch =
                bsearch(&begin, w->stretches, w->stretch_count, sizeof *stretch, holds_address);
            if (stretch)
                arrays[j].value.u +=
                    w->scratch + m->set * w->set_size + stretch->offset - stretch->span.begin;
        }
    }
}

static TileStatus launch_on_set(const Workload *w, int set, CUstream stream, TileError *error)
{
    Context c = {0};
    Moving moving = {.w = w, .set = set};
    TileStatus status = attempt(&c, move_to_set, &moving, error);
    if (!status)
        status =
            launch_choice(w->kernel, w->choice, moving.args, w->arguments->count, stream, error);
    arena_release(&c.arena);
    return status;
}

static TileStatus launch_all(void *data, CUstream stream, TileError *error)
{
    const Workload *w = data;
    for (int i = 0; i < w->launches; i++)
        TRY(launch_on_set(w, i % w->sets, stream, error));
    return TILE_OK;
}

static TileStatus capture(Workload *w, CUstream stream, TileError *error)
{
    TRY(drop_graph(w, TILE_OK, error));
    return capture_graph(stream, launch_all, w, &w->graph, error);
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
