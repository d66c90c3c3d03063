/* Timing launches on the device. A workload is a call with its arrays copied to scratch memory,
 * many times over, so that a launch finds none of its data in the cache. Its launches are captured
 * in a graph of a millisecond or more, which hides the host, and the figure is the median of the
 * graph's replays. */
#ifndef RUNTIME_TUNE_TIMING_H
#define RUNTIME_TUNE_TIMING_H

#include "runtime/module.h"

enum { REPLAYS = 15, MAX_WORKLOADS = 2 };

/* Bytes that one array covers, or several that overlap, and where they lie in a set. */
typedef struct {
    Span span;
    uint64_t offset;
} Stretch;

typedef struct {
    TileKernel *kernel;
    const Choice *choice; /* NULL for what a launch would pick */
    const Arguments *arguments;
    int stretch_count, sets, launches;
    Stretch *stretches; /* by address */
    uint64_t set_size;
    CUdeviceptr scratch;
    CUgraphExec graph;
    double seconds; /* of one launch */
} Workload;

/* Zero is closed. It works in the current context, on a stream of its own. */
typedef struct {
    CUstream stream;
    CUevent events[REPLAYS * MAX_WORKLOADS + 1];
} Stopwatch;

/* Each is to be closed even if it fails to open. Closing returns `status`, or its own failure. */
TileStatus stopwatch_open(Stopwatch *watch, TileError *error);
TileStatus stopwatch_close(Stopwatch *watch, TileStatus status, TileError *error);
TileStatus workload_open(Workload *workload, const Arguments *arguments, TileError *error);
TileStatus workload_close(Workload *workload, TileStatus status, TileError *error);

/* Times each workload's kernel on fresh copies of its arrays, with their replays interleaved. */
TileStatus time_workloads(Stopwatch *watch, Workload *workloads, int count, TileError *error);

#endif
