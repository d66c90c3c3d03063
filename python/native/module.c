/* The extension module, and how the library's errors become exceptions. */
#include "python/native/native.h"

#include <stdarg.h>

PyObject *arrays_module;
static PyObject *errors_module;

PyObject *raise_status(TileStatus status, PyObject *message)
{
    PyObject *exception =
        PyObject_CallMethod(errors_module, "from_status", "sN", tile_status_name(status), message);
    if (exception) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_DECREF(exception);
    }
    return NULL;
}

PyObject *text_of(const char *text)
{
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                : Py_NewRef(Py_None);
}

PyObject *raise_error(const TileError *error)
{
    return raise_status(error->code, text_of(error->message));
}

PyObject *refuse(const Kernel *kernel, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *reason = PyUnicode_FromFormatV(format, values);
    va_end(values);
    if (reason) {
        raise_status(TILE_ERROR_ARGUMENT, PyUnicode_FromFormat("%U: %U", kernel->name, reason));
        Py_DECREF(reason);
    }
    return NULL;
}

bool borrow_texts(PyObject *tuple, const char *format, const char ***texts)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    *texts = count < 0 ? NULL : (const char **)PyMem_Calloc((size_t)count + 1, sizeof **texts);
    if (count >= 0 && !*texts)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; *texts && i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), format, *texts + i))
            return false;
    return *texts != NULL;
}

static PyObject *list_shipped_kernels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *files = PyDict_New();
    const char *name;
    for (size_t i = 0; files && (name = tile_shipped_kernel_name(i)); i++) {
        const char *text, *path = shipped_kernel_file(i, &text);
        PyObject *file = Py_BuildValue("ss", path, text);
        if (!file || PyDict_SetItemString(files, name, file) < 0)
            Py_CLEAR(files);
        Py_XDECREF(file);
    }
    return files;
}

static PyMethodDef functions[] = {
    {"shipped_kernels", list_shipped_kernels, METH_NOARGS, NULL},
    {"trust", tensors_trust, METH_VARARGS, NULL},
    {"unpack", argument_unpack, METH_O, NULL},
    {"xla_handlers", xla_handlers, METH_NOARGS, NULL},
    {"xla_pack_array", xla_pack_array, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tilec._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    errors_module = PyImport_ImportModule("tilec._errors");
    arrays_module = errors_module ? PyImport_ImportModule("tilec._arrays") : NULL;
    PyObject *module = arrays_module && argument_start() ? PyModule_Create(&definition) : NULL;
    PyObject *type = module ? PyType_FromSpec(&kernel_spec) : NULL;
    library_type = type ? (PyTypeObject *)PyType_FromSpec(&library_spec) : NULL;
    PyObject *sequence = library_type ? PyType_FromSpec(&sequence_spec) : NULL;
    if (!sequence || PyModule_AddObjectRef(module, "Sequence", sequence) < 0 ||
        PyModule_AddObjectRef(module, "Kernel", type) < 0 ||
        PyModule_AddType(module, library_type) < 0 ||
        PyModule_AddStringConstant(module, "version", tile_version()) < 0)
        Py_CLEAR(module);
    Py_XDECREF(sequence);
    Py_XDECREF(type);
    return module;
}
