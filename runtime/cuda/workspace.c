/* The memory in which the clusters of a split loop meet. Launches that cannot overlap share one
 * workspace: those on one stream, or those that one capture takes from one stream. Each launch
 * leaves the counters at zero, so only a new workspace is cleared.
 *
 * A graph keeps its workspaces until the driver says that it is gone, and a later capture then
 * takes them over. None is freed before the module closes, as a launch may still be using it. */
#include "runtime/module.h"

#include <stdlib.h>

enum { LEAST_BYTES = 1 << 20, LEAST_COUNTER_BYTES = 4 << 10 };

struct Workspace {
    Workspace *next;
    CUdeviceptr memory; /* the counters, and then the rest */
    size_t counter_bytes, bytes;
    unsigned long long owner; /* the id of the stream, or of the capture */
    void *captured;           /* the stream of that capture */
    _Atomic int holders;      /* the module, and any graph: either may go first */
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

/* On a stream of its own, so that no capture takes the clearing. */
static TileStatus clear_counters(const Workspace *workspace, TileError *error)
{
    const char *step = "clearing the workspace";
    CUstream stream;
    TRY(DRIVER(error, cuStreamCreate, (&stream, CU_STREAM_NON_BLOCKING), "%s", step));
    TileStatus status =
        DRIVER(error, cuMemsetD8Async, (workspace->memory, 0, workspace->counter_bytes, stream),
               "%s", step);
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

/* Sizes double, so those that a stream has outgrown come to little. */
static TileStatus add_workspace(_Atomic(Workspace *) *list, const Workspace *wanted,
                                Workspace **added, TileError *error)
{
    Workspace *workspace = malloc(sizeof *workspace);
    if (!workspace)
        return error_no_memory(error);
    *workspace =
        (Workspace){.next = atomic_load(list),
                    .counter_bytes = doubled_to(LEAST_COUNTER_BYTES, wanted->counter_bytes),
                    .bytes = doubled_to(LEAST_BYTES, wanted->bytes),
                    .owner = wanted->captured ? 0 : wanted->owner,
                    .holders = 1};
    size_t size = workspace->counter_bytes + workspace->bytes;
    TileStatus status = DRIVER(error, cuMemAlloc, (&workspace->memory, size),
                               "allocating a workspace of %zu bytes for a split loop", size);
    if (!status && (status = clear_counters(workspace, error)))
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

static TileStatus claim_for_capture(ContextState *state, CUgraph graph, const Workspace *wanted,
                                    Workspace **found, TileError *error)
{
    Workspace *idle = atomic_load(&state->graph_workspaces);
    if ((*found = find_own(idle, wanted)))
        return TILE_OK;
    while (idle && (atomic_load(&idle->holders) > 1 || !has_room(idle, wanted)))
        idle = idle->next;
    if (!idle)
        TRY(add_workspace(&state->graph_workspaces, wanted, &idle, error));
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
    if (graph)
        status = claim_for_capture(state, graph, wanted, found, error);
    else if (!(*found = find_own(atomic_load(&state->stream_workspaces), wanted)))
        status = add_workspace(&state->stream_workspaces, wanted, found, error);
    lock_release(&module->lock);
    return restore_capture(mode, status, error);
}

TileStatus find_workspace(TileModule *module, const LaunchPlan *plan, void *stream,
                          WorkspaceAddresses *addresses, TileError *error)
{
    const char *step = "finding the stream's workspace";
    const Entry *entry = plan->loaded->entry;
    ContextState *state = plan->loaded->state;
    size_t counters = (size_t)(plan->blocks / entry->clusters);
    Workspace wanted = {.counter_bytes = counters * sizeof(int32_t),
                        .bytes = counters / (size_t)entry->cluster * (size_t)entry->workspace};
    Workspace *found = NULL;
    CUstreamCaptureStatus capture;
    CUgraph graph = NULL;
    uint64_t id = 0;
    TRY(DRIVER(error, cuStreamGetCaptureInfo, (stream, &capture, &id, &graph, NULL, NULL, NULL),
               "%s", step));
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        TRY(DRIVER(error, cuStreamGetId, (stream, &wanted.owner), "%s", step));
        found = find_own(atomic_load(&state->stream_workspaces), &wanted);
        graph = NULL;
    } else if (capture == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        wanted.owner = id;
        wanted.captured = stream;
    } else {
        return driver_check(error, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "cuStreamGetCaptureInfo",
                            "%s", step);
    }
    if (!found)
        TRY(claim(module, state, graph, &wanted, &found, error));
    *addresses = (WorkspaceAddresses){found->memory, found->memory + found->counter_bytes};
    return TILE_OK;
}

void free_workspaces(ContextState *state, bool context_is_alive)
{
    Workspace *lists[] = {atomic_load(&state->stream_workspaces),
                          atomic_load(&state->graph_workspaces)};
    for (int i = 0; i < COUNT_OF(lists); i++)
        for (Workspace *workspace = lists[i], *next; workspace; workspace = next) {
            next = workspace->next;
            if (context_is_alive)
                driver.cuMemFree(workspace->memory);
            let_go(workspace);
        }
}
