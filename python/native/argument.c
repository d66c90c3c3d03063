/* One Python value becomes one TileArg.
 *
 * An array whose type has DLPack's C exchange API describes itself through it, with no allocation.
 * Any other array, and any that cannot be passed, goes to tilec._arrays.view(), which knows the
 * frameworks and words the refusal. */
#include "python/native/native.h"

static const struct {
    uint8_t code, bits;
} packed_types[] = {
    [TILE_BOOL] = {PACK_BOOL, 8},  [TILE_I8] = {PACK_INT, 8},     [TILE_U8] = {PACK_UINT, 8},
    [TILE_I16] = {PACK_INT, 16},   [TILE_U16] = {PACK_UINT, 16},  [TILE_I32] = {PACK_INT, 32},
    [TILE_U32] = {PACK_UINT, 32},  [TILE_I64] = {PACK_INT, 64},   [TILE_U64] = {PACK_UINT, 64},
    [TILE_F32] = {PACK_FLOAT, 32}, [TILE_F16] = {PACK_FLOAT, 16}, [TILE_BF16] = {PACK_BFLOAT, 16},
    [TILE_E4M3] = {PACK_E4M3, 8},  [TILE_E5M2] = {PACK_E5M2, 8},  [TILE_I4] = {PACK_INT, 4},
    [TILE_U4] = {PACK_UINT, 4},    [TILE_E2M1] = {PACK_E2M1, 4},  [TILE_E8M0] = {PACK_E8M0, 8},
    [TILE_F64] = {PACK_FLOAT, 64},
};

enum { TYPE_COUNT = sizeof packed_types / sizeof packed_types[0] };

enum { RECENT_CLASSES = 4 };

/* What is known of the arrays of one Python type. */
typedef struct {
    const PyObject *type;         /* which `classes` keeps alive */
    const PackExchange *exchange; /* or NULL */
    bool is_tensor;               /* of PyTorch */
} ArrayClass;

/* For each type seen, what tilec._arrays.classify() said. */
static PyObject *classes;

bool argument_start(void)
{
    classes = PyDict_New();
    return classes != NULL;
}

static bool find_class(PyObject *type, ArrayClass *found)
{
    PyObject *pair = Py_XNewRef(PyDict_GetItem(classes, type));
    if (!pair)
        pair = PyObject_CallMethod(arrays_module, "classify", "(O)", type);
    if (!pair || PyDict_SetItem(classes, type, pair) < 0) {
        Py_XDECREF(pair);
        return false;
    }
    PyObject *capsule = PyTuple_GetItem(pair, 0);
    *found = (ArrayClass){.type = type, .is_tensor = PyTuple_GetItem(pair, 1) == Py_True};
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const PackExchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        if (exchange->major == PACK_MAJOR_VERSION && exchange->describe)
            found->exchange = exchange;
    }
    Py_DECREF(pair);
    return true;
}

/* A program has few types of array: tensors and parameters, say. The answer lasts until Python code
 * runs. */
static const ArrayClass *class_of(PyObject *array)
{
    static ArrayClass recent[RECENT_CLASSES];
    static unsigned misses;
    PyObject *type = (PyObject *)Py_TYPE(array);
    for (size_t i = 0; i < RECENT_CLASSES; i++)
        if (recent[i].type == type)
            return &recent[i];
    ArrayClass found;
    if (!find_class(type, &found))
        return NULL;
    ArrayClass *oldest = &recent[misses++ % RECENT_CLASSES];
    *oldest = found;
    return oldest;
}

static TileType type_of(const PackTensor *tensor)
{
    bool is_known = tensor->lanes == 1 || (tensor->lanes == 2 && tensor->bits == 4);
    for (int type = TILE_BOOL; type < TYPE_COUNT && is_known; type++)
        if (packed_types[type].code == tensor->code && packed_types[type].bits == tensor->bits)
            return (TileType)type;
    return TILE_NO_TYPE;
}

/* From extents and strides in bytes to those of the 4-bit elements, whose pairs lie along the last
 * axis of stride 1. False if there is none. */
static bool count_halves(TileArg *arg)
{
    int along = arg->rank <= TILE_MAX_RANK ? arg->rank - 1 : -1, last = along;
    while (along >= 0 && (arg->strides[along] != 1 || (along < last && arg->extents[along] == 1)))
        along--;
    if (along < 0 && last >= 0 && (arg->extents[last] <= 1 || !arg->value.data))
        along = last;
    if (along < 0)
        return false;
    for (int axis = 0; axis <= last; axis++)
        arg->strides[axis] = axis == along ? 1 : (int64_t)(2 * (uint64_t)arg->strides[axis]);
    arg->extents[along] = (int64_t)(2 * (uint64_t)arg->extents[along]);
    return true;
}

bool argument_from_bytes(const Kernel *kernel, Py_ssize_t index, TileArg *arg)
{
    const TileParam *param = kernel->params[index];
    if (arg->type != TILE_U8 || (param->type != TILE_E8M0 && tile_type_bits(param->type) != 4))
        return true;
    arg->type = param->type;
    return param->type == TILE_E8M0 || count_halves(arg) ||
           refuse(kernel, "'%s' has pairs of %s in its bytes, so one of its axes needs stride 1",
                  param->name, tile_type_name(param->type));
}

/* As tile_array(), but in place: clearing and copying a TileArg costs as much as all the rest. */
static void set_array(TileArg *arg, const PackTensor *tensor)
{
    arg->kind = TILE_ARG_ARRAY;
    arg->type = type_of(tensor);
    arg->rank = tensor->rank;
    memset(arg->reserved, 0, sizeof arg->reserved);
    arg->value.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    uint64_t dense = 1;
    for (int axis = TILE_MAX_RANK - 1; axis >= 0; axis--) {
        arg->extents[axis] = arg->strides[axis] = 0;
        if (axis < tensor->rank) {
            arg->extents[axis] = tensor->extents[axis];
            arg->strides[axis] = tensor->strides ? tensor->strides[axis] : (int64_t)dense;
            dense *= (uint64_t)tensor->extents[axis];
        }
    }
    if (tensor->lanes == 2 && !count_halves(arg))
        arg->type = TILE_NO_TYPE;
}

static PyObject *tuple_of(const int64_t *numbers, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Returns how many numbers there are, or -1. */
static int read_tuple(PyObject *tuple, int64_t numbers[TILE_MAX_RANK])
{
    int count = (int)PyTuple_Size(tuple);
    for (int i = 0; i < count && i < TILE_MAX_RANK; i++) {
        numbers[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
        if (numbers[i] == -1 && PyErr_Occurred())
            return -1;
    }
    return count;
}

PyObject *argument_shape(const TileArg *arg)
{
    return Py_BuildValue("sN", tile_type_name(arg->type), tuple_of(arg->extents, arg->rank));
}

bool argument_from_shape(TileArg *arg, const char *type, PyObject *extents)
{
    *arg = (TileArg){.kind = TILE_ARG_ARRAY};
    for (int known = TILE_BOOL; known < TYPE_COUNT; known++)
        if (strcmp(type, tile_type_name((TileType)known)) == 0)
            arg->type = (TileType)known;
    arg->rank = read_tuple(extents, arg->extents);
    return arg->rank >= 0;
}

/* Gives (address, type or None, extents, strides, writable). The capsule is not consumed,
 * so its own destructor releases the array. */
PyObject *argument_unpack(PyObject *Py_UNUSED(self), PyObject *capsule)
{
    const PackTensor *tensor = NULL;
    bool writable = true;
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const PackVersioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major == PACK_MAJOR_VERSION) {
            tensor = &versioned->tensor;
            writable = !(versioned->flags & (PACK_READ_ONLY | PACK_COPIED));
            if (versioned->flags & PACK_PADDED && tensor->bits * tensor->lanes < 8)
                return PyErr_Format(PyExc_BufferError, "its elements are padded to whole bytes");
        }
    }
    if (!tensor)
        return PyErr_Format(PyExc_BufferError, "its __dlpack__ gave no DLPack 1 capsule");
    if (tensor->rank < 0 || tensor->rank > TILE_MAX_RANK)
        return PyErr_Format(PyExc_BufferError, "it has %d axes, and %d is the most", tensor->rank,
                            TILE_MAX_RANK);
    int device = tensor->device_type;
    bool on_gpu = device == PACK_CUDA || device == PACK_CUDA_MANAGED;
    if (!on_gpu && device != PACK_CPU && device != PACK_CUDA_HOST)
        return PyErr_Format(PyExc_BufferError, "it is on neither the CPU nor a CUDA GPU");
    TileArg arg;
    set_array(&arg, tensor);
    return Py_BuildValue("NzNNN", PyLong_FromVoidPtr(arg.value.data), tile_type_name(arg.type),
                         tuple_of(arg.extents, arg.rank), tuple_of(arg.strides, arg.rank),
                         PyBool_FromLong(writable));
}

static void place_on_host(Call *call, Py_ssize_t index)
{
    call->on_host |= param_bit(index);
    if (call->first < 0)
        call->first = index;
}

/* Unless the caller has given a stream, the first array on a GPU gives its own. */
static void place_on_gpu(Call *call, Py_ssize_t index, bool stream_is_known, void *stream)
{
    if (stream == LEGACY_STREAM)
        stream = NULL;
    if (!call->on_gpu)
        call->stream = stream;
    if (call->first < 0 || call->on_host & param_bit(call->first))
        call->first = index;
    call->on_gpu = true;
    call->streams[index] = stream;
    if (!stream_is_known)
        call->adrift |= param_bit(index);
    else if (stream != call->stream)
        call->elsewhere |= param_bit(index);
}

/* An array that is being read: a parameter's, or a member of its list. */
typedef struct {
    Py_ssize_t index, member; /* the second is -1 outside a list */
    PyObject *value;
    TileArg *arg;
} Place;

static bool read_view(Call *call, Place at)
{
    Py_ssize_t index = at.index;
    const TileParam *param = call->kernel->params[index];
    PyObject *view = PyObject_CallMethod(
        arrays_module, "view", "ONOiN", call->kernel->name,
        PyUnicode_FromFormat(at.member < 0 ? "%s" : "%s[%zd]", param->name, at.member), at.value,
        param->kind != TILE_PARAM_IN, PyLong_FromVoidPtr(call->stream));
    if (view && !call->views)
        call->views = PyList_New(0);
    bool kept = view && call->views && PyList_Append(call->views, view) == 0;
    Py_XDECREF(view);

    PyObject *address, *extents, *strides, *stream, *owner;
    const char *type;
    int on_gpu;
    TileArg *arg = at.arg;
    if (!kept ||
        !PyArg_ParseTuple(view, "OsOOpOO", &address, &type, &extents, &strides, &on_gpu, &stream,
                          &owner) ||
        !argument_from_shape(arg, type, extents) || read_tuple(strides, arg->strides) < 0)
        return false;
    arg->value.data = PyLong_AsVoidPtr(address);
    if (on_gpu)
        place_on_gpu(call, index, stream != Py_None,
                     stream == Py_None ? NULL : PyLong_AsVoidPtr(stream));
    else
        place_on_host(call, index);
    return !PyErr_Occurred();
}

static bool read_exchanged(Call *call, Place at, const PackExchange *exchange)
{
    Py_ssize_t index = at.index;
    PackTensor tensor;
    if (exchange->describe(at.value, &tensor) != 0) {
        PyErr_Clear();
        return read_view(call, at);
    }
    set_array(at.arg, &tensor);
    bool on_gpu = tensor.device_type == PACK_CUDA;
    if (at.arg->type == TILE_NO_TYPE || (!on_gpu && tensor.device_type != PACK_CPU))
        return read_view(call, at);
    if (!on_gpu) {
        place_on_host(call, index);
        return true;
    }
    void *stream = call->stream;
    if (exchange != call->exchange &&
        exchange->current_stream(PACK_CUDA, tensor.device_id, &stream) != 0)
        return false;
    place_on_gpu(call, index, true, stream);
    if (stream == call->stream)
        call->exchange = exchange;
    return true;
}

bool argument_from_number(const Kernel *kernel, Py_ssize_t index, PyObject *number, TileArg *arg)
{
    const char *name = kernel->params[index]->name;
    if (PyLong_Check(number)) {
        int overflow;
        *arg = tile_int(PyLong_AsLongLongAndOverflow(number, &overflow));
        if (overflow)
            *arg = tile_uint(PyLong_AsUnsignedLongLong(number));
        if (!overflow || !PyErr_Occurred())
            return true;
        PyErr_Clear();
        return refuse(kernel, "'%s' does not fit in 64 bits", name);
    }
    if (PyFloat_Check(number)) {
        *arg = tile_float(PyFloat_AsDouble(number));
        return true;
    }
    PyObject *plain =
        PyObject_CallMethod(arrays_module, "number", "OsO", kernel->name, name, number);
    bool read = plain && argument_from_number(kernel, index, plain, arg);
    Py_XDECREF(plain);
    return read;
}

static bool read_array(Call *call, Place at, const ArrayClass *class)
{
    const PackExchange *exchange = class->exchange;
    if (class->is_tensor && !tensors_admit(call, at.index, at.value))
        return false;
    return (exchange ? read_exchanged(call, at, exchange) : read_view(call, at)) &&
           argument_from_bytes(call->kernel, at.index, at.arg);
}

TileArg *argument_new_list(Call *call, Py_ssize_t index, Py_ssize_t count)
{
    TileArg *members = PyMem_Calloc((size_t)count + 1, sizeof *members);
    if (!members)
        return (TileArg *)PyErr_NoMemory();
    if (call->lists & param_bit(index))
        PyMem_Free(call->args[index].value.data);
    call->lists |= param_bit(index);
    call->args[index] = tile_list(members, (size_t)count);
    return members;
}

/* A call keeps one framework, place and stream for each parameter, so the members must agree. */
static bool read_list(Call *call, Py_ssize_t index)
{
    const char *name = call->kernel->params[index]->name;
    PyObject *given = call->values[index];
    if (!PyList_Check(given) && !PyTuple_Check(given))
        return refuse(call->kernel, "'%s' must be a list or a tuple of arrays, not %R", name,
                      Py_TYPE(given));
    PyObject *tuple = call->values[index] = PySequence_Tuple(given);
    Py_DECREF(given);
    TileArg *members = tuple ? argument_new_list(call, index, PyTuple_Size(tuple)) : NULL;
    ParamSet bit = param_bit(index);
    for (Py_ssize_t i = 0; members && i < count_arrays(call, index); i++) {
        Place at = {index, i, PyTuple_GetItem(tuple, i), &members[i]};
        ParamSet tensors = call->tensors, on_host = call->on_host;
        void *stream = i ? call->streams[index] : NULL;
        const ArrayClass *class = class_of(at.value);
        if (!class)
            return false;
        call->tensors = class->is_tensor ? tensors | bit : tensors & ~bit;
        call->on_host &= ~bit;
        call->streams[index] = NULL;
        if (!read_array(call, at, class))
            return false;
        if (i && (call->tensors != tensors || call->on_host != on_host ||
                  call->streams[index] != stream))
            return refuse(call->kernel, "'%s[%zd]' is of another framework or device than '%s[0]'",
                          name, i, name);
    }
    return members != NULL;
}

bool argument_read(Call *call, Py_ssize_t index)
{
    PyObject *value = call->values[index];
    if (!value || value == Py_None) {
        call->args[index] = tile_none();
        call->missing |= param_bit(index);
        return true;
    }
    if (call->kernel->params[index]->list)
        return read_list(call, index);
    bool is_scalar = call->kernel->params[index]->kind == TILE_PARAM_SCALAR;
    if (is_scalar && (PyLong_Check(value) || PyFloat_Check(value)))
        return argument_from_number(call->kernel, index, value, &call->args[index]);
    const ArrayClass *class = class_of(value);
    if (!class)
        return false;
    if (class->is_tensor)
        call->tensors |= param_bit(index);
    if (is_scalar)
        return argument_from_number(call->kernel, index, value, &call->args[index]);
    return read_array(call, (Place){index, -1, value, &call->args[index]}, class);
}
