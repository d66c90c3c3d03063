/* What a call owes to PyTorch, at the speed of a launch.
 *
 * tilec._tensors makes every decision, and can do all of the work. But asking PyTorch from Python
 * whether a tensor is negated, whether a trace is running and so on costs a seventh of a launch. So
 * that module also measures where a tensor keeps the answers, and hands over each set of dispatch
 * keys that it has found to be plain memory. A later tensor with such keys is read directly. */
#include "python/native/native.h"

#include <stdatomic.h>

enum { MAX_TRUSTED = 8, WATCHER_COUNT = 3 };

/* The fields of tilec._tensors.Layout. Offsets are in bytes. */
static struct {
    Py_ssize_t impl;                    /* in the Python object */
    Py_ssize_t keys, autograd, counter; /* in its TensorImpl */
    Py_ssize_t version;                 /* in the counter */
    bool (*thread_has_key)(uint16_t key);
    bool (*grad_is_enabled)(void);
    bool (*requires_grad)(const void *impl);
    uint16_t watchers[WATCHER_COUNT]; /* keys that a thread has while something traces it */
    PyObject *forward_ad;             /* the names of torch.autograd.forward_ad */
    PyObject *level_name, *no_level; /* while no tensor has a tangent, the first names the second */
} layout;

static uint64_t trusted[MAX_TRUSTED];
static int trusted_count; /* `layout` is known once this is not 0 */

static char *pointer_at(const void *base, Py_ssize_t offset)
{
    char *pointer;
    memcpy((void *)&pointer, (const char *)base + offset, sizeof pointer);
    return pointer;
}

static char *field_of(const PyObject *tensor, Py_ssize_t offset)
{
    return pointer_at(pointer_at(tensor, layout.impl), offset);
}

static uint64_t keys_of(const PyObject *tensor)
{
    return (uintptr_t)field_of(tensor, layout.keys);
}

static bool is_trusted(const PyObject *tensor)
{
    for (int i = 0; i < trusted_count; i++)
        if (trusted[i] == keys_of(tensor))
            return true;
    return false;
}

static bool read_layout(PyObject *fields)
{
    unsigned long long has_key, grad_is_enabled, requires_grad;
    PyObject *forward_ad;
    if (!PyArg_ParseTuple(fields, "nnnnnKKK(HHH)O!", &layout.impl, &layout.keys, &layout.autograd,
                          &layout.counter, &layout.version, &has_key, &grad_is_enabled,
                          &requires_grad, &layout.watchers[0], &layout.watchers[1],
                          &layout.watchers[2], &PyDict_Type, &forward_ad))
        return false;
    layout.thread_has_key = (bool (*)(uint16_t))(uintptr_t)has_key;
    layout.grad_is_enabled = (bool (*)(void))(uintptr_t)grad_is_enabled;
    layout.requires_grad = (bool (*)(const void *))(uintptr_t)requires_grad;
    layout.forward_ad = Py_NewRef(forward_ad);
    layout.level_name = PyUnicode_InternFromString("_current_level");
    layout.no_level = PyLong_FromLong(-1); /* small integers are shared */
    return layout.level_name && layout.no_level;
}

PyObject *tensors_trust(PyObject *Py_UNUSED(self), PyObject *args)
{
    PyObject *tensor, *fields;
    if (!PyArg_ParseTuple(args, "OO!", &tensor, &PyTuple_Type, &fields) ||
        (trusted_count == 0 && !read_layout(fields)))
        return NULL;
    if (trusted_count < MAX_TRUSTED && !is_trusted(tensor))
        trusted[trusted_count++] = keys_of(tensor);
    Py_RETURN_NONE;
}

static bool is_watched(void)
{
    for (int i = 0; i < WATCHER_COUNT; i++)
        if (layout.thread_has_key(layout.watchers[i]))
            return true;
    return false;
}

/* tilec._tensors.FUNCTION(kernel's name, parameter's name, tensor) */
static PyObject *ask(const char *function, const Call *call, Py_ssize_t index, PyObject *tensor)
{
    PyObject *callable = PyObject_CallMethod(arrays_module, "tensor_function", "s", function);
    if (!callable)
        return NULL;
    PyObject *answer = PyObject_CallFunction(callable, "OsO", call->kernel->name,
                                             call->kernel->params[index]->name, tensor);
    Py_DECREF(callable);
    return answer;
}

static bool tell(const char *function, const Call *call, Py_ssize_t index, PyObject *tensor)
{
    PyObject *answer = ask(function, call, index, tensor);
    Py_XDECREF(answer);
    return answer != NULL;
}

bool tensors_admit(const Call *call, Py_ssize_t index, PyObject *tensor)
{
    bool thread_is_checked = call->first >= 0 && call->tensors & param_bit(call->first);
    if (is_trusted(tensor) && (thread_is_checked || !is_watched()))
        return true;
    return tell("admit", call, index, tensor);
}

/* Whether it may require a gradient or have a tangent. */
static bool is_differentiable(const PyObject *tensor)
{
    if (trusted_count == 0)
        return true;
    if (!field_of(tensor, layout.autograd))
        return false;
    return (layout.requires_grad(pointer_at(tensor, layout.impl)) && layout.grad_is_enabled()) ||
           PyDict_GetItemWithError(layout.forward_ad, layout.level_name) != layout.no_level;
}

static bool writes_floats(const Call *call)
{
    EACH_PARAM(i, call->kernel->written & ~call->missing)
        if (count_arrays(call, i) && array_at(call, i, 0)->type >= TILE_F32)
            return true;
    return false;
}

/* A scalar may be a tensor too. */
static Py_ssize_t count_tensors(const Call *call, Py_ssize_t index)
{
    return call->lists & param_bit(index) ? count_arrays(call, index) : 1;
}

bool tensors_check_gradients(const Call *call)
{
    EACH_PARAM(i, call->tensors)
        for (Py_ssize_t j = 0; j < count_tensors(call, i); j++) {
            if (!is_differentiable(value_at(call, i, j)) || !writes_floats(call))
                continue;
            PyObject *warning = ask("gradient_warning", call, i, value_at(call, i, j));
            bool go_on = warning && (warning == Py_None ||
                                     PyErr_WarnFormat(PyExc_UserWarning, 1, "%U", warning) == 0);
            Py_XDECREF(warning);
            if (!go_on)
                return false;
        }
    return true;
}

static bool mark_written(const Call *call, Py_ssize_t index, PyObject *tensor)
{
    if (trusted_count == 0)
        return tell("mark_written", call, index, tensor);
    char *counter = field_of(tensor, layout.counter); /* inference tensors have none */
    if (counter)
        atomic_fetch_add((_Atomic uint32_t *)(void *)(counter + layout.version), 1);
    return true;
}

bool tensors_mark_written(const Call *call)
{
    EACH_PARAM(i, call->tensors & call->kernel->written)
        for (Py_ssize_t j = 0; j < count_tensors(call, i); j++)
            if (!mark_written(call, i, value_at(call, i, j)))
                return false;
    return true;
}
