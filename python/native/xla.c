/* The handlers that XLA calls for a kernel in a JAX program: one launches it on XLA's stream, and
 * the other interprets it. They run on XLA's threads, without the GIL.
 *
 * tilec._jax describes each call in its one attribute, a Plan. That has no address in it, so a
 * program from XLA's cache on disk still finds its kernel, by a hash of the kernel's source. */
#include "python/native/native.h"

#include "python/native/xla.h"

#include <stdatomic.h>
#include <stdlib.h>

/* An array's `value.u` is the number of its buffer, among the operands and then the results. A
 * list's is the index of its first member in `args`. A scalar that JAX traces is an array too. */
typedef struct {
    uint64_t key;
    int64_t result_rank; /* of the first result. Each `vmap` gives all buffers one more axis. */
    TileArg args[];      /* one for each parameter, and then the members of lists */
} Plan;

typedef struct Known Known;
struct Known {
    const Known *next;
    uint64_t key;
    const Kernel *kernel;
};

static _Atomic(const Known *) known_kernels; /* which is added to under the GIL */

typedef struct {
    const XlaFrame *frame;
    const Kernel *kernel;
    const Plan *plan;
    size_t count; /* of the plan's arguments */
    int depth;    /* of `vmap`s */
    bool on_gpu;
    void *stream;
} Run;

static const Kernel *find_kernel(uint64_t key)
{
    for (const Known *known = atomic_load(&known_kernels); known; known = known->next)
        if (known->key == key)
            return known->kernel;
    return NULL;
}

/* XLA may run the kernel for as long as the process lasts, so its module is never left. */
PyObject *xla_remember(Kernel *kernel, PyObject *number)
{
    uint64_t key = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    Known *known = malloc(sizeof *known);
    if (!known)
        return PyErr_NoMemory();
    library_enter(kernel->library);
    *known = (Known){atomic_load(&known_kernels), key, (Kernel *)Py_NewRef((PyObject *)kernel)};
    atomic_store(&known_kernels, known);
    Py_RETURN_NONE;
}

PyObject *xla_pack_array(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *type;
    PyObject *extents;
    long long buffer;
    TileArg arg;
    if (!PyArg_ParseTuple(args, "sO!L", &type, &PyTuple_Type, &extents, &buffer) ||
        !argument_from_shape(&arg, type, extents))
        return NULL;
    arg.value.i = buffer;
    return PyBytes_FromStringAndSize((const char *)&arg, sizeof arg);
}

static size_t count_bytes(const TileArg *array)
{
    size_t bits = tile_type_bits(array->type);
    for (int axis = 0; axis < array->rank; axis++)
        bits *= (size_t)array->extents[axis];
    return bits / 8;
}

/* An array in one call of those that the `vmap`s make. An operand that is not mapped over an axis
 * has an extent of 1 there. */
static TileArg place_array(const Run *run, const TileArg *array, int64_t call)
{
    const XlaBuffers *operands = &run->frame->operands, *results = &run->frame->results;
    int64_t number = array->value.i, position = 0, step = 1;
    const XlaBuffer *buffer = number < operands->count ? operands->items[number]
                                                       : results->items[number - operands->count];
    for (int axis = run->depth - 1; axis >= 0; axis--) {
        position += call % buffer->extents[axis] * step;
        step *= buffer->extents[axis];
        call /= results->items[0]->extents[axis];
    }
    char *data = (char *)buffer->data + (size_t)position * count_bytes(array);
    return tile_array(data, array->type, array->rank, array->extents, NULL);
}

/* Turns an array of rank 0, of i64, u64, f32 or f64, into its number. On a GPU that has to wait for
 * it.
 */
static TileStatus read_scalar(const Run *run, TileArg *arg, TileError *error)
{
    union {
        int64_t i;
        uint64_t u;
        float f;
        double d;
    } number = {0};
    if (!run->on_gpu)
        memcpy(&number, arg->value.data, count_bytes(arg));
    else if (stream_drain(run->stream, -1, error) ||
             tile_copy_to_host(&number, arg->value.data, count_bytes(arg), error))
        return error->code;
    *arg = arg->type == TILE_F32   ? tile_float(number.f)
           : arg->type == TILE_F64 ? tile_float(number.d)
           : arg->type == TILE_U64 ? tile_uint(number.u)
                                   : tile_int(number.i);
    return TILE_OK;
}

static TileStatus run_call(const Run *run, int64_t call, TileArg *args, TileError *error)
{
    size_t count = (size_t)run->kernel->count;
    for (size_t i = 0; i < run->count; i++) {
        args[i] = run->plan->args[i];
        if (args[i].kind == TILE_ARG_LIST)
            args[i].value.data = &args[args[i].value.u];
        if (args[i].kind != TILE_ARG_ARRAY)
            continue;
        args[i] = place_array(run, &args[i], call);
        if (i < count && run->kernel->params[i]->kind == TILE_PARAM_SCALAR &&
            read_scalar(run, &args[i], error))
            return error->code;
    }
    return run->on_gpu ? tile_launch(run->kernel->handle, args, count, run->stream, error)
                       : tile_interpret(run->kernel->handle, args, count, print_line, NULL, error);
}

static void *fail(const XlaFrame *frame, int code, const char *message)
{
    XlaErrorRequest request = {{sizeof request, NULL}, message, code};
    return frame->api->make_error(&request);
}

static void *run_calls(const Run *run)
{
    int64_t calls = 1;
    for (int axis = 0; axis < run->depth; axis++)
        calls *= run->frame->results.items[0]->extents[axis];
    TileArg *args = calloc(run->count + 1, sizeof *args);
    if (!args)
        return fail(run->frame, XLA_UNKNOWN, "tilec: out of memory");
    TileError error;
    TileStatus status = TILE_OK;
    for (int64_t call = 0; call < calls && !status; call++)
        status = run_call(run, call, args, &error);
    free(args);
    return status ? fail(run->frame, XLA_UNKNOWN, error.message) : NULL;
}

static void *handle(const XlaFrame *frame, bool on_gpu)
{
    const XlaExtension *extension = frame->head.extension;
    if (extension && extension->kind == XLA_METADATA) {
        extension->metadata->version =
            (XlaVersion){{sizeof(XlaVersion), NULL}, XLA_MAJOR_VERSION, XLA_MINOR_VERSION};
        extension->metadata->traits = 0;
        return NULL;
    }
    const XlaArray *words = frame->attributes.items[0];
    Run run = {.frame = frame, .plan = words->data, .on_gpu = on_gpu};
    run.count = (words->count * sizeof(int64_t) - sizeof(Plan)) / sizeof(TileArg);
    run.kernel = find_kernel(run.plan->key);
    if (!run.kernel)
        return fail(frame, XLA_NOT_FOUND,
                    "tilec: this program has a kernel that JAX has not traced in this process");
    if (frame->results.count)
        run.depth = (int)(frame->results.items[0]->rank - run.plan->result_rank);
    XlaStreamRequest request = {{sizeof request, NULL}, frame->context, NULL};
    void *error = on_gpu ? frame->api->get_stream(&request) : NULL;
    run.stream = request.stream;
    return error ? error : run_calls(&run);
}

static void *handle_on_cpu(const XlaFrame *frame)
{
    return handle(frame, false);
}

static void *handle_on_gpu(const XlaFrame *frame)
{
    return handle(frame, true);
}

PyObject *xla_handlers(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    return Py_BuildValue("{sNsN}", "cpu", PyCapsule_New((void *)handle_on_cpu, NULL, NULL), "CUDA",
                         PyCapsule_New((void *)handle_on_gpu, NULL, NULL));
}
