/* The memory in which the clusters of a split loop meet. Launches that cannot overlap share one
 * workspace: those on one stream, or those that one capture takes from one stream. Each launch
 * leaves the counters at zero, so only a new workspace is cleared.
 *
 * A graph keeps its workspaces until the driver says that it is gone, and a later capture then
 * takes them over. None is freed before the module closes, as a launch may still be using it.
 *
 * The table of a launch's lists lies in such memory too. A stream has a few, and one is rewritten
 * in the stream's order when none has the right words. A graph has one for each different table,
 * which is written as it is captured, so that a replay copies nothing. */
#include "runtime/module.h"

#include <stdlib.h>

enum { LEAST_BYTES = 1 << 20, LEAST_COUNTER_BYTES = 4 << 10 };
enum { LEAST_TABLE_BYTES = 4 << 10, TABLES_A_STREAM = 8 };

struct Workspace {
    Workspace *next;
    CUdeviceptr memory; /* the counters, and then the rest */
    size_t counter_bytes, bytes;
    unsigned long long owner; /* the id of the stream, or of the capture */
    void *captured;           /* the stream of that capture */
    _Atomic int holders;      /* the module, and any graph: either may go first */
    size_t table_size;        /* 0 unless it holds one */
    uint64_t last_use;        /* of a stream's table: the greatest is the latest */
    uint64_t table[];         /* a copy */
};

/* Called by the driver too, on a thread of its own. */
static void let_go(void *data)
{
    Workspace *workspace = data;
    if (atomic_fetch_sub(&workspace->holders, 1) == 1)
        free(workspace);
}

static bool has_room(const Workspace *workspace, const Workspace *wanted)
{
    return workspace->counter_bytes >= wanted->counter_bytes && workspace->bytes >= wanted->bytes;
}

static Workspace *find_own(Workspace *workspace, const Workspace *wanted)
{
    while (workspace && (workspace->owner != wanted->owner ||
                         workspace->captured != wanted->captured || !has_room(workspace, wanted)))
        workspace = workspace->next;
    return workspace;
}

/* On `stream`: writes the table or, with none, clears the counters. */
static TileStatus fill(Workspace *workspace, const Table *table, CUstream stream, TileError *error)
{
    if (!table)
        return DRIVER(error, cuMemsetD8Async,
                      (workspace->memory, 0, workspace->counter_bytes, stream),
                      "clearing the workspace");
    workspace->table_size = 0;
    TRY(DRIVER(error, cuMemcpyHtoDAsync, (workspace->memory, table->words, table->size, stream),
               "copying a table of %zu bytes for lists", table->size));
    memcpy(workspace->table, table->words, table->size);
    workspace->table_size = table->size;
    return TILE_OK;
}

/* On a stream of its own, so that no capture takes the work. */
static TileStatus fill_now(Workspace *workspace, const Table *table, TileError *error)
{
    const char *step = table ? "writing a table for lists" : "clearing the workspace";
    CUstream stream;
    TRY(DRIVER(error, cuStreamCreate, (&stream, CU_STREAM_NON_BLOCKING), "%s", step));
    TileStatus status = fill(workspace, table, stream, error);
    if (!status)
        status = DRIVER(error, cuStreamSynchronize, (stream), "%s", step);
    CUresult destroyed = driver.cuStreamDestroy(stream);
    TRY(status);
    return driver_check(error, destroyed, "cuStreamDestroy", "%s", step);
}

static size_t doubled_to(size_t size, size_t least)
{
    while (size < least)
        size *= 2;
    return size;
}

/* Sizes double, so those that a stream has outgrown come to little. One with no counters is for
 * tables. */
static TileStatus add_workspace(_Atomic(Workspace *) *list, const Workspace *wanted,
                                Workspace **added, TileError *error)
{
    bool is_table = !wanted->counter_bytes;
    size_t bytes = doubled_to(is_table ? LEAST_TABLE_BYTES : LEAST_BYTES, wanted->bytes);
    Workspace *workspace = malloc(sizeof *workspace + (is_table ? bytes : 0));
    if (!workspace)
        return error_no_memory(error);
    *workspace = (Workspace){
        .next = atomic_load(list),
        .counter_bytes = is_table ? 0 : doubled_to(LEAST_COUNTER_BYTES, wanted->counter_bytes),
        .bytes = bytes,
        .owner = wanted->captured ? 0 : wanted->owner,
        .holders = 1};
    size_t size = workspace->counter_bytes + workspace->bytes;
    TileStatus status = DRIVER(error, cuMemAlloc, (&workspace->memory, size),
                               "allocating a workspace of %zu bytes for %s", size,
                               is_table ? "lists" : "a split loop");
    if (!status && !is_table && (status = fill_now(workspace, NULL, error)))
        driver.cuMemFree(workspace->memory);
    if (status) {
        free(workspace);
        return status;
    }
    atomic_store(list, workspace);
    *added = workspace;
    return TILE_OK;
}

static TileStatus give_to_graph(Workspace *workspace, CUgraph graph, TileError *error)
{
    const char *step = "giving the graph a workspace";
    CUuserObject object;
    TRY(DRIVER(error, cuUserObjectCreate,
               (&object, workspace, let_go, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC), "%s", step));
    atomic_fetch_add(&workspace->holders, 1);
    TileStatus status = DRIVER(error, cuGraphRetainUserObject,
                               (graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), "%s", step);
    if (status)
        driver.cuUserObjectRelease(object, 1);
    return status;
}

/* One that no graph has; `table` is NULL for a split loop's. */
static TileStatus claim_for_capture(_Atomic(Workspace *) *list, CUgraph graph,
                                    const Workspace *wanted, const Table *table, Workspace **found,
                                    TileError *error)
{
    Workspace *idle = atomic_load(list);
    while (idle && (atomic_load(&idle->holders) > 1 || !has_room(idle, wanted)))
        idle = idle->next;
    if (!idle)
        TRY(add_workspace(list, wanted, &idle, error));
    if (table)
        TRY(fill_now(idle, table, error));
    TRY(give_to_graph(idle, graph, error));
    idle->owner = wanted->owner;
    idle->captured = wanted->captured;
    *found = idle;
    return TILE_OK;
}

/* `graph` is NULL outside a capture. */
static TileStatus claim(TileModule *module, ContextState *state, CUgraph graph,
                        const Workspace *wanted, Workspace **found, TileError *error)
{
    CUstreamCaptureMode mode;
    TileStatus status = TILE_OK;
    TRY(relax_capture(&mode, error));
    lock_acquire(&module->lock);
    _Atomic(Workspace *) *list = graph ? &state->graph_workspaces : &state->stream_workspaces;
    if (!(*found = find_own(atomic_load(list), wanted)))
        status = graph ? claim_for_capture(list, graph, wanted, NULL, found, error)
                       : add_workspace(list, wanted, found, error);
    lock_release(&module->lock);
    return restore_capture(mode, status, error);
}

/* Sets the owner that `wanted` must have, and `graph`, which is NULL outside a capture. */
static TileStatus find_owner(void *stream, Workspace *wanted, CUgraph *graph, TileError *error)
{
    const char *step = "finding the stream's workspace";
    CUstreamCaptureStatus capture;
    uint64_t id = 0;
    TRY(DRIVER(error, cuStreamGetCaptureInfo, (stream, &capture, &id, graph, NULL, NULL, NULL),
               "%s", step));
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        *graph = NULL;
        return DRIVER(error, cuStreamGetId, (stream, &wanted->owner), "%s", step);
    }
    wanted->owner = id;
    wanted->captured = stream;
    if (capture == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return TILE_OK;
    return driver_check(error, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "cuStreamGetCaptureInfo",
                        "%s", step);
}

TileStatus find_workspace(TileModule *module, const LaunchPlan *plan, void *stream,
                          WorkspaceAddresses *addresses, TileError *error)
{
    const Entry *entry = plan->loaded->entry;
    ContextState *state = plan->loaded->state;
    size_t counters = (size_t)(plan->blocks / entry->clusters);
    Workspace wanted = {.counter_bytes = counters * sizeof(int32_t),
                        .bytes = counters / (size_t)entry->cluster * (size_t)entry->workspace};
    CUgraph graph = NULL;
    TRY(find_owner(stream, &wanted, &graph, error));
    Workspace *found = graph ? NULL : find_own(atomic_load(&state->stream_workspaces), &wanted);
    if (!found)
        TRY(claim(module, state, graph, &wanted, &found, error));
    *addresses = (WorkspaceAddresses){found->memory, found->memory + found->counter_bytes};
    return TILE_OK;
}

static TileStatus place_table(ContextState *state, const Table *table, void *stream,
                              Workspace **found, TileError *error)
{
    Workspace wanted = {.bytes = table->size}, *oldest = NULL;
    CUgraph graph = NULL;
    TRY(find_owner(stream, &wanted, &graph, error));
    _Atomic(Workspace *) *list = graph ? &state->graph_tables : &state->stream_tables;
    int count = 0;
    for (Workspace *at = atomic_load(list); (at = find_own(at, &wanted)); at = at->next, count++) {
        *found = at;
        if (at->table_size == table->size && memcmp(at->table, table->words, table->size) == 0)
            return TILE_OK;
        oldest = !oldest || at->last_use < oldest->last_use ? at : oldest;
    }
    if (graph)
        return claim_for_capture(list, graph, &wanted, table, found, error);
    *found = oldest;
    if (count < TABLES_A_STREAM)
        TRY(add_workspace(list, &wanted, found, error));
    return fill(*found, table, stream, error);
}

TileStatus upload_table(ContextState *state, const Table *table, void *stream, CUdeviceptr *address,
                        TileError *error)
{
    CUstreamCaptureMode mode;
    Workspace *found = NULL;
    TRY(relax_capture(&mode, error));
    TRY(restore_capture(mode, place_table(state, table, stream, &found, error), error));
    found->last_use = ++state->table_uses;
    *address = found->memory;
    return TILE_OK;
}

void free_workspaces(ContextState *state, bool context_is_alive)
{
    Workspace *lists[] = {atomic_load(&state->stream_workspaces),
                          atomic_load(&state->graph_workspaces), atomic_load(&state->stream_tables),
                          atomic_load(&state->graph_tables)};
    for (int i = 0; i < COUNT_OF(lists); i++)
        for (Workspace *workspace = lists[i], *next; workspace; workspace = next) {
            next = workspace->next;
            if (context_is_alive)
                driver.cuMemFree(workspace->memory);
            let_go(workspace);
        }
}
