/* Binding a Python call to a kernel: softmax(x, output=y, TS=8192) puts x and y in their
 * parameters' places, and takes the kernel that has TS fixed. */
#include "python/native/native.h"

/* What a set of static values is remembered by, or None if one is not a plain int, bool or str:
 * of other types, equal values can mean different things (0.0 and -0.0). */
static PyObject *key_of(PyObject *statics)
{
    PyObject *key = PyTuple_New(PyDict_Size(statics)), *name, *value;
    Py_ssize_t cursor = 0;
    for (Py_ssize_t i = 0; key && PyDict_Next(statics, &cursor, &name, &value); i++) {
        if (!PyLong_CheckExact(value) && !PyBool_Check(value) && !PyUnicode_CheckExact(value)) {
            Py_DECREF(key);
            return Py_NewRef(Py_None);
        }
        PyObject *item = PyTuple_Pack(3, name, value, (PyObject *)Py_TYPE(value));
        if (!item || PyTuple_SetItem(key, i, item) < 0)
            Py_CLEAR(key);
    }
    return key;
}

/* Replaces call->kernel with kernel.fix(**statics). */
static bool fix_statics(Call *call, PyObject *statics)
{
    PyObject *self = (PyObject *)call->kernel, *key = key_of(statics);
    if (!key)
        return false;
    PyObject *fixed = Py_XNewRef(PyDict_GetItem(call->kernel->fixed, key));
    if (!fixed) {
        PyObject *defines = PyObject_CallMethod(self, "_defines", "(O)", statics);
        fixed = defines ? PyObject_CallMethod(self, "_fix", "(N)", defines) : NULL;
        if (fixed && key != Py_None && PyDict_SetItem(call->kernel->fixed, key, fixed) < 0)
            Py_CLEAR(fixed);
    }
    Py_DECREF(key);
    if (!fixed)
        return false;
    call->kernel = (Kernel *)fixed;
    Py_DECREF(self);
    return true;
}

static bool place_keywords(Call *call, PyObject *keywords)
{
    PyObject *name, *value, *statics = NULL;
    bool placed = true;
    for (Py_ssize_t cursor = 0; placed && PyDict_Next(keywords, &cursor, &name, &value);) {
        PyObject *position = PyDict_GetItem(call->kernel->positions, name);
        if (!position) {
            statics = statics ? statics : PyDict_New();
            placed = statics && PyDict_SetItem(statics, name, value) == 0;
            continue;
        }
        PyObject **slot = &call->values[PyLong_AsSsize_t(position)];
        if (*slot)
            placed = refuse(call->kernel, "'%U' is given both by position and by name", name);
        else
            *slot = Py_NewRef(value);
    }
    placed = placed && (!statics || fix_statics(call, statics));
    Py_XDECREF(statics);
    return placed;
}

static bool infer_outputs(Call *call)
{
    TileError error;
    size_t count = (size_t)call->kernel->count;
    PyThreadState *thread = PyEval_SaveThread();
    TileStatus status = tile_kernel_infer(call->kernel->handle, call->args, count, &error);
    PyEval_RestoreThread(thread);
    return status == TILE_OK || raise_error(&error);
}

static PyObject *allocate(const Call *call, Py_ssize_t index, Py_ssize_t member)
{
    PyObject *like = call->first < 0 ? Py_None : value_at(call, call->first, 0);
    return PyObject_CallMethod(arrays_module, "allocate", "OsON", call->kernel->name,
                               call->kernel->params[index]->name, like,
                               argument_shape(array_at(call, index, member)));
}

static PyObject *allocate_list(const Call *call, Py_ssize_t index)
{
    PyObject *list = PyList_New(count_arrays(call, index));
    for (Py_ssize_t i = 0; list && i < count_arrays(call, index); i++) {
        PyObject *array = allocate(call, index, i);
        if (!array || PyList_SetItem(list, i, array) < 0)
            Py_CLEAR(list);
    }
    return list;
}

bool call_allocate(Call *call)
{
    ParamSet wanted = call->missing & call->kernel->allocatable;
    if (!wanted)
        return true;
    if (!infer_outputs(call))
        return false;
    EACH_PARAM(i, wanted)
        if (call->args[i].kind == TILE_ARG_LIST &&
            !argument_new_list(call, i, count_arrays(call, i)))
            return false;
    if (wanted & call->lists && !infer_outputs(call))
        return false;

    EACH_PARAM(i, wanted) {
        Py_CLEAR(call->values[i]);
        call->values[i] =
            call->lists & param_bit(i) ? allocate_list(call, i) : allocate(call, i, 0);
        if (!call->values[i] || !argument_read(call, i))
            return false;
    }
    call->missing &= ~wanted;
    call->tensors &= ~wanted;
    return true;
}

static bool read_stream(Call *call, PyObject *given)
{
    if (!given || given == Py_None)
        return true;
    PyObject *handle =
        PyObject_CallMethod(arrays_module, "stream_handle", "OO", call->kernel->name, given);
    if (!handle)
        return false;
    call->stream = PyLong_AsVoidPtr(handle);
    call->on_gpu = call->stream_given = true;
    Py_DECREF(handle);
    return !PyErr_Occurred();
}

bool call_bind(Call *call, Kernel *kernel, PyObject *positional, PyObject *keywords)
{
    Py_INCREF((PyObject *)kernel);
    call->kernel = kernel;
    call->views = NULL;
    call->first = -1;
    call->exchange = NULL;
    call->on_gpu = call->stream_given = false;
    call->missing = call->lists = call->tensors = call->on_host = call->adrift = call->elsewhere =
        0;
    call->stream = NULL;

    Py_ssize_t given = PyTuple_Size(positional), count = kernel->count;
    for (Py_ssize_t i = 0; i < count; i++)
        call->values[i] = i < given ? Py_NewRef(PyTuple_GetItem(positional, i)) : NULL;
    call->values[count] = NULL;
    if (given > count)
        return refuse(kernel, "%zd arguments are given, but it takes at most %zd: %R", given, count,
                      kernel);
    if (keywords && !(place_keywords(call, keywords) && read_stream(call, call->values[count])))
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!argument_read(call, i))
            return false;
    return true;
}

void call_release(Call *call)
{
    for (Py_ssize_t i = 0; i <= call->kernel->count; i++)
        Py_XDECREF(call->values[i]);
    EACH_PARAM(i, call->lists)
        PyMem_Free(call->args[i].value.data);
    Py_XDECREF(call->views);
    Py_DECREF((PyObject *)call->kernel);
}

static PyObject *result_of(const Call *call, Py_ssize_t index)
{
    PyObject *value = call->values[index];
    return call->lists & param_bit(index) ? PySequence_List(value) : Py_NewRef(value);
}

PyObject *call_results(const Call *call)
{
    if (call->views && !call->on_gpu) {
        PyObject *done = PyObject_CallMethod(arrays_module, "write_back", "(O)", call->views);
        if (!done)
            return NULL;
        Py_DECREF(done);
    }
    Py_ssize_t outputs[TILE_MAX_PARAMS], count = 0;
    for (Py_ssize_t i = 0; i < call->kernel->count; i++)
        if (call->kernel->params[i]->kind == TILE_PARAM_OUT && call->args[i].kind != TILE_ARG_NONE)
            outputs[count++] = i;
    if (count <= 1)
        return count ? result_of(call, outputs[0]) : Py_NewRef(Py_None);
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *result = result_of(call, outputs[i]);
        if (!result || PyTuple_SetItem(tuple, i, result) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}
