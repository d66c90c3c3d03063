/* What tilec.Sequence records into: a TileSequence, and the modules and arrays that it points at.
 */
#include "python/native/native.h"

typedef struct {
    PyObject ob_base;
    TileSequence *handle;
    PyObject *libraries; /* a list, each once */
    PyObject *arrays;    /* a list of lists */
    int device;          /* of the arrays, or -1 */
} Sequence;

static PyObject *sequence_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                              PyObject *Py_UNUSED(keywords))
{
    TileError error;
    Sequence *sequence = (Sequence *)PyType_GenericAlloc(type, 0);
    if (!sequence)
        return NULL;
    sequence->device = -1;
    sequence->libraries = PyList_New(0);
    sequence->arrays = sequence->libraries ? PyList_New(0) : NULL;
    if (sequence->arrays && !(sequence->handle = tile_sequence_new(&error)))
        raise_error(&error);
    if (!sequence->handle)
        Py_CLEAR(sequence);
    return (PyObject *)sequence;
}

static void sequence_free(PyObject *self)
{
    Sequence *sequence = (Sequence *)self;
    PyTypeObject *type = Py_TYPE(self);
    tile_sequence_free(sequence->handle);
    Py_XDECREF(sequence->libraries);
    Py_XDECREF(sequence->arrays);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static bool keep(Sequence *sequence, const Call *call)
{
    PyObject *library = (PyObject *)call->kernel->library, *arrays = streams_arrays(call);
    int known = arrays ? PySequence_Contains(sequence->libraries, library) : -1;
    bool kept = known >= 0 && (known || PyList_Append(sequence->libraries, library) == 0) &&
                PyList_Append(sequence->arrays, arrays) == 0;
    Py_XDECREF(arrays);
    return kept;
}

static bool record(Sequence *sequence, const Call *call)
{
    if (!streams_check_pinned(call) || !keep(sequence, call) ||
        (sequence->device < 0 && !streams_device(call, &sequence->device)))
        return false;
    library_keep_loaded(call->kernel->library);
    TileError error;
    PyThreadState *thread = PyEval_SaveThread();
    TileStatus status = tile_sequence_add(sequence->handle, call->kernel->handle, call->args,
                                          (size_t)call->kernel->count, &error);
    PyEval_RestoreThread(thread);
    return status == TILE_OK || raise_error(&error);
}

/* `data` is (the sequence, whether its calls are on a GPU or None). The result is (the call's
 * results, its kernel, its arguments in order, whether on a GPU). */
static PyObject *bind(Call *call, PyObject *data)
{
    PyObject *on_gpu = PyTuple_GetItem(data, 1);
    if (call->stream_given)
        return refuse(call->kernel, "a recorded call takes no stream; give it to the replay");
    if (on_gpu != Py_None && call->on_gpu != (on_gpu == Py_True))
        return refuse(call->kernel, "its arrays are on %s, but the sequence's are not",
                      call->on_gpu ? "a GPU" : "the CPU");
    if (!call_allocate(call) || !tensors_check_gradients(call) ||
        (call->on_gpu && !record((Sequence *)PyTuple_GetItem(data, 0), call)))
        return NULL;
    PyObject *values = PyTuple_New(call->kernel->count);
    for (Py_ssize_t i = 0; values && i < call->kernel->count; i++)
        PyTuple_SetItem(values, i, Py_NewRef(call->values[i] ? call->values[i] : Py_None));
    return Py_BuildValue("NONN", call_results(call), call->kernel, values,
                         PyBool_FromLong(call->on_gpu));
}

static PyObject *sequence_bind(PyObject *self, PyObject *args)
{
    PyObject *kernel, *positional, *keywords, *on_gpu;
    if (!PyArg_ParseTuple(args, "OO!O!O", &kernel, &PyTuple_Type, &positional, &PyDict_Type,
                          &keywords, &on_gpu))
        return NULL;
    PyObject *data = PyTuple_Pack(2, self, on_gpu);
    PyObject *result = data ? with_call(kernel, positional, keywords, bind, data) : NULL;
    Py_XDECREF(data);
    return result;
}

static Library *library_at(const Sequence *sequence, Py_ssize_t index)
{
    return (Library *)PyList_GetItem(sequence->libraries, index);
}

static void leave_libraries(const Sequence *sequence, Py_ssize_t count)
{
    while (count > 0)
        library_leave(library_at(sequence, --count));
}

/* Holds every module open, and returns how many there are; or -1. */
static Py_ssize_t enter_libraries(const Sequence *sequence)
{
    Py_ssize_t count = PyList_Size(sequence->libraries);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!library_enter(library_at(sequence, i))) {
            leave_libraries(sequence, i);
            return -1;
        }
    return count;
}

static bool on_stream(const Sequence *sequence, void *stream,
                      TileStatus (*function)(TileSequence *, void *, TileError *))
{
    Py_ssize_t count = PyErr_Occurred() ? -1 : enter_libraries(sequence);
    if (count < 0)
        return false;
    TileError error;
    PyThreadState *thread = PyEval_SaveThread();
    TileStatus status = function(sequence->handle, stream, &error);
    PyEval_RestoreThread(thread);
    bool done = status == TILE_OK || raise_error(&error);
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = library_tell_notes(library_at(sequence, i));
    leave_libraries(sequence, count);
    return done;
}

static PyObject *sequence_prepare(PyObject *self, PyObject *stream)
{
    bool done = on_stream((Sequence *)self, PyLong_AsVoidPtr(stream), tile_sequence_prepare);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* Takes the stream; what to keep alive until the replay has ended, or None; and whether to wait. */
static PyObject *sequence_launch(PyObject *self, PyObject *args)
{
    Sequence *sequence = (Sequence *)self;
    PyObject *address, *held;
    int waits;
    if (!PyArg_ParseTuple(args, "OOp", &address, &held, &waits))
        return NULL;
    void *stream = PyLong_AsVoidPtr(address);
    if (!on_stream(sequence, stream, tile_sequence_launch))
        return NULL;
    if ((held == Py_None && !waits) || stream_is_captured(stream))
        return Py_NewRef(Py_None);
    streams_release(false);
    bool done = waits ? streams_drain(stream, sequence->device)
                      : streams_hold(Py_NewRef(held), stream, sequence->device);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *sequence_synchronize(PyObject *self, PyObject *stream)
{
    bool done = on_stream((Sequence *)self, PyLong_AsVoidPtr(stream), tile_sequence_synchronize);
    if (done)
        streams_release(true);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *sequence_explain(PyObject *self, PyObject *number)
{
    const Sequence *sequence = (Sequence *)self;
    size_t index = PyLong_AsSize_t(number);
    Py_ssize_t count = PyErr_Occurred() ? -1 : enter_libraries(sequence);
    if (count < 0)
        return NULL;
    TileError error;
    PyThreadState *thread = PyEval_SaveThread();
    TileExplanation *found = tile_sequence_explain(sequence->handle, index, &error);
    PyEval_RestoreThread(thread);
    leave_libraries(sequence, count);
    return explanation_texts(found, &error);
}

static PyMethodDef methods[] = {
    {"bind", sequence_bind, METH_VARARGS, NULL},
    {"prepare", sequence_prepare, METH_O, NULL},
    {"launch", sequence_launch, METH_VARARGS, NULL},
    {"synchronize", sequence_synchronize, METH_O, NULL},
    {"explain", sequence_explain, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)sequence_new},
    {Py_tp_dealloc, (void *)sequence_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec sequence_spec = {
    .name = "tilec._native.Sequence",
    .basicsize = sizeof(Sequence),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
