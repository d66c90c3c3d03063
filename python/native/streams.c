/* A launch takes its place among each array's other work, whichever stream that is on.
 *
 *     the array is on        before the launch             after it
 *     the launch's stream    nothing                       nothing
 *     another that we know   the launch follows that one   that one follows the launch
 *     one that we do not     its export has seen to it     the call waits for the kernel
 *
 * Pinned host memory counts as the last kind. A caller who gives `stream=` takes over the last
 * column, and we only keep the arrays alive until the kernel has ended. */
#include "python/native/native.h"

/* The arrays of one launch that may still be running. */
typedef struct Held {
    struct Held *next;
    void *event;
    PyObject *arrays;
} Held;

static Held *held, **held_end = &held; /* the oldest first */

static bool succeeded(TileStatus status, const TileError *error)
{
    return status == TILE_OK || raise_error(error);
}

static bool locate(const TileArg *array, int *device)
{
    TileError error;
    const void *data = array->value.data;
    *device = -1;
    return !data || succeeded(memory_device(data, device, &error), &error);
}

bool streams_device(const Call *call, int *device)
{
    *device = -1;
    for (Py_ssize_t i = 0; i < call->kernel->count; i++)
        for (Py_ssize_t j = 0; *device < 0 && j < count_arrays(call, i); j++)
            if (!(call->on_host & param_bit(i)) && !locate(array_at(call, i, j), device))
                return false;
    return true;
}

static bool is_empty(const TileArg *array)
{
    for (int axis = 0; axis < array->rank && axis < TILE_MAX_RANK; axis++)
        if (array->extents[axis] == 0)
            return true;
    return false;
}

static bool check_pinned(const Call *call, Py_ssize_t index, const TileArg *array)
{
    int device;
    if (!locate(array, &device))
        return false;
    if (device >= 0 || is_empty(array))
        return true;
    const TileParam *const *params = call->kernel->params;
    if (call->on_host & param_bit(call->first))
        return refuse(call->kernel, "a stream is given, but '%s' is on the CPU; move it or pin it",
                      params[index]->name);
    return refuse(call->kernel, "'%s' is on a GPU but '%s' is on the CPU; move it or pin it",
                  params[call->first]->name, params[index]->name);
}

static bool follow(void *later, void *earlier, int device)
{
    TileError error;
    return succeeded(stream_follow(later, earlier, device, &error), &error);
}

bool streams_check_pinned(const Call *call)
{
    EACH_PARAM(i, call->on_host)
        for (Py_ssize_t j = 0; j < count_arrays(call, i); j++)
            if (!check_pinned(call, i, array_at(call, i, j)))
                return false;
    return true;
}

bool streams_before_launch(const Call *call)
{
    if (!streams_check_pinned(call))
        return false;
    int device;
    if (call->elsewhere && !streams_device(call, &device))
        return false;
    EACH_PARAM(i, call->elsewhere)
        if (!follow(call->stream, call->streams[i], device))
            return false;
    return true;
}

bool streams_drain(void *stream, int device)
{
    TileError error;
    PyThreadState *thread = PyEval_SaveThread();
    TileStatus status = stream_drain(stream, device, &error);
    PyEval_RestoreThread(thread);
    return succeeded(status, &error);
}

PyObject *streams_arrays(const Call *call)
{
    PyObject *arrays = call->views ? Py_NewRef(call->views) : PyList_New(0);
    for (Py_ssize_t i = 0; arrays && i < call->kernel->count; i++)
        if (count_arrays(call, i) && PyList_Append(arrays, call->values[i]) < 0)
            Py_CLEAR(arrays);
    return arrays;
}

bool streams_hold(PyObject *arrays, void *stream, int device)
{
    TileError error;
    Held *launch = arrays ? PyMem_Calloc(1, sizeof *launch) : NULL;
    if (arrays && !launch)
        PyErr_NoMemory();
    if (launch && succeeded(event_record(stream, device, &launch->event, &error), &error)) {
        launch->arrays = arrays;
        *held_end = launch;
        held_end = &launch->next;
        return true;
    }
    Py_XDECREF(arrays);
    PyMem_Free(launch);
    return false;
}

/* Freeing an array may run any code, a launch included, so that comes once the list is whole. */
void streams_release(bool all)
{
    Held *ended = NULL, **link = &held;
    while (*link) {
        Held *launch = *link;
        if (event_release_if_passed(launch->event)) {
            *link = launch->next;
            launch->next = ended;
            ended = launch;
        } else if (all) {
            link = &launch->next;
        } else {
            break;
        }
    }
    if (!*link)
        held_end = link;
    while (ended) {
        Held *launch = ended;
        ended = launch->next;
        Py_DECREF(launch->arrays);
        PyMem_Free(launch);
    }
}

bool streams_after_launch(const Call *call)
{
    ParamSet unknown = call->adrift | call->on_host;
    if (!held && !unknown && !call->elsewhere)
        return true;
    /* A captured kernel has not started. Its arrays must outlast the graph, as any must. */
    bool captured = stream_is_captured(call->stream);
    if (!captured)
        streams_release(false);
    if (!unknown && !call->elsewhere)
        return true;
    int device;
    if (!streams_device(call, &device))
        return false;
    if (call->stream_given)
        return captured || streams_hold(streams_arrays(call), call->stream, device);
    if (unknown && !captured)
        return streams_drain(call->stream, device);
    EACH_PARAM(i, call->elsewhere)
        if (!follow(call->streams[i], call->stream, device))
            return false;
    return true;
}
