/* Turns each ARG into a TileArg. Whether they fit the signature is the library's to say. */
#include "cli/arguments.h"

#include "cli/files.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

static const char safetensors_suffix[] = ".safetensors";

/* The library's types and the compiler's have their names in common. */
static TileType type_named(const char *name)
{
    for (TileType type = TILE_BOOL; tile_type_name(type); type++)
        if (strcmp(tile_type_name(type), name) == 0)
            return type;
    return TILE_NO_TYPE;
}

static void bind_array(Arguments *arguments, size_t index, Tensor tensor)
{
    arguments->tensors[index] = tensor;
    arguments->args[index] = tile_array(tensor.data, type_named(type_name(tensor.elem)),
                                        tensor.shape.rank, tensor.shape.extents, NULL);
}

static TileArg scalar_in(const Tensor *tensor)
{
    if (tensor->elem == ELEM_F64 || elem_is_float(tensor->elem))
        return tile_float(tensor_number(tensor, 0));
    Bits bits = elem_load(tensor->elem, tensor->data);
    return elem_is_signed(tensor->elem) ? tile_int((int64_t)bits) : tile_uint(bits);
}

static void bind_stored(Command *command, Arguments *arguments, size_t index,
                        const TensorFile *file, const StoredTensor *stored)
{
    Context *c = command->c;
    const TileParam *param = arguments->params[index];
    if (command->options.output && is_same_file(command->options.output, file->path))
        fail_usage(command, "-o would replace the input %s; name another file", file->path);
    Tensor tensor = tensor_load(c, file, stored, param->name);
    if (param->kind == TILE_PARAM_SCALAR && tensor.count == 1)
        arguments->args[index] = scalar_in(&tensor);
    else if (tensor.elem == ELEM_F64)
        FAIL(c,
             "%s: the array for `%s` is float64 (f64), which no kernel takes; save it as float32",
             file->path, param->name);
    else
        bind_array(arguments, index, tensor);
}

/* The TENSOR of FILE:TENSOR, or NULL. Either part may hold colons, so FILE is the shortest that
 * exists. */
static const char *tensor_name_in(Context *c, const char *value)
{
    if (file_exists(value))
        return NULL;
    for (const char *colon = value; (colon = strchr(colon, ':')); colon++)
        if (file_exists(format_string(c, "%.*s", (int)(colon - value), value)))
            return colon + 1;
    const char *suffix = strstr(value, format_string(c, "%s:", safetensors_suffix));
    return suffix ? suffix + strlen(safetensors_suffix) + 1 : NULL;
}

/* FILE.npy or FILE.safetensors[:TENSOR]. With no TENSOR, it is the one of the parameter's name, or
 * the only one. */
static void bind_file(Command *command, Arguments *arguments, size_t index, const char *value)
{
    Context *c = command->c;
    const char *name = tensor_name_in(c, value);
    const char *path = name ? format_string(c, "%.*s", (int)(name - 1 - value), value) : value;
    TensorFile file = read_tensor_file(c, path);
    const char *wanted = name ? name : arguments->params[index]->name;
    const StoredTensor *stored = tensor_file_find(&file, wanted);
    if (!stored && !name && file.tensors.count == 1)
        stored = file.tensors.items;
    if (!stored)
        FAIL(c, "%s has no tensor `%s`; it has %s. Pick one with %s=%s:TENSOR", path, wanted,
             tensor_file_names(c, &file), arguments->params[index]->name, path);
    bind_stored(command, arguments, index, &file, stored);
}

/* random:4x1000:bf16; an array of rank 0 is random::bf16. */
static Tensor random_array(Command *command, const char *name, const char *value)
{
    char *next = strchr(value, ':') + 1;
    Shape shape = {0};
    errno = 0;
    while (isdigit((unsigned char)*next) && shape.rank < MAX_TENSOR_RANK) {
        shape.extents[shape.rank++] = strtoll(next, &next, 10);
        next += next[0] == 'x' && isdigit((unsigned char)next[1]);
    }
    if (errno)
        FAIL(command->c, "`%s=%s` is too large for any memory", name, value);
    if (*next != ':')
        fail_usage(command,
                   "`%s=%s` should be random:SHAPE:TYPE, such as random:4x1000:bf16, with "
                   "at most %d extents",
                   name, value, MAX_TENSOR_RANK);
    if (type_named(++next) == TILE_NO_TYPE) {
        Text types = {.c = command->c};
        for (TileType type = TILE_BOOL; tile_type_name(type); type++)
            text_printf(&types, " %s", tile_type_name(type));
        fail_usage(command, "`%s=%s` has the unknown type `%s`; the types are%s", name, value, next,
                   types.data);
    }
    return tensor_random(command->c, name, elem_named(next), &shape);
}

static char *without_separators(Context *c, const char *number)
{
    char *copy = format_string(c, "%s", number), *end = copy;
    for (const char *letter = number; *letter; letter++)
        if (*letter != '_' || letter == number || !isxdigit((unsigned char)letter[-1]))
            *end++ = *letter;
    *end = '\0';
    return copy;
}

/* "Not given" if it is no number. */
static TileArg parse_number(Context *c, const TileParam *param, const char *value)
{
    if (strcmp(value, "true") == 0 || strcmp(value, "false") == 0)
        return tile_int(*value == 't');
    char *text = without_separators(c, value), *end;
    int base = strpbrk(text, "xX") ? 16 : 10;
    errno = 0;
    TileArg integer = strchr(text, '-') ? tile_int(strtoll(text, &end, base))
                                        : tile_uint(strtoull(text, &end, base));
    bool is_negative_zero = integer.kind == TILE_ARG_INT && integer.value.i == 0;
    bool wants_float = param->type == TILE_NO_TYPE || param->type >= TILE_F32;
    if (end != text && !*end && !errno && !(is_negative_zero && wants_float))
        return integer;
    errno = 0;
    double number = strtod(text, &end);
    if (end == text || *end)
        return tile_none();
    if (errno && isinf(number))
        FAIL(c, "`%s=%s` is too large for any type", param->name, value);
    return tile_float(number);
}

static void bind_value(Command *command, Arguments *arguments, size_t index, const char *value)
{
    const TileParam *param = arguments->params[index];
    if (arguments->args[index].kind != TILE_ARG_NONE)
        fail_usage(command, "`%s` is given twice", param->name);
    if (!*value)
        fail_usage(command, "`%s=` has no value", param->name);
    arguments->args[index] = parse_number(command->c, param, value);
    if (arguments->args[index].kind != TILE_ARG_NONE)
        return;
    if (starts_with(value, "random:"))
        bind_array(arguments, index, random_array(command, param->name, value));
    else if (param->kind != TILE_PARAM_SCALAR || file_exists(value) ||
             strstr(value, safetensors_suffix) || tensor_name_in(command->c, value))
        bind_file(command, arguments, index, value);
    else
        FAIL(command->c, "`%s` is a scalar, and `%s` is not a number", param->name, value);
}

static const char *parameter_names(Context *c, const Arguments *arguments)
{
    Text names = {.c = c};
    for (size_t i = 0; i < arguments->count; i++)
        text_printf(&names, "%s`%s`", i ? ", " : "", arguments->params[i]->name);
    return names.data;
}

static bool is_static(const TileKernel *kernel, const char *name)
{
    const TileStatic *parameter;
    for (size_t i = 0; (parameter = tile_kernel_static(kernel, i)); i++)
        if (strcmp(parameter->name, name) == 0)
            return true;
    return false;
}

/* False if `word` is a bare file, which may have `=` in its name too. */
static bool bind_named(Command *command, Arguments *arguments, const char *word)
{
    Context *c = command->c;
    const char *equals = strchr(word, '=');
    if (!equals)
        return false;
    const char *name = format_string(c, "%.*s", (int)(equals - word), word);
    for (size_t i = 0; i < arguments->count; i++)
        if (strcmp(arguments->params[i]->name, name) == 0) {
            bind_value(command, arguments, i, equals + 1);
            return true;
        }
    if (file_exists(word))
        return false;
    if (is_static(arguments->kernel, name))
        FAIL(c, "`%s` is a static parameter; set it with -D %s", name, word);
    FAIL(c, "kernel `%s` has no parameter `%s`; it takes %s", tile_kernel_name(arguments->kernel),
         name, parameter_names(c, arguments));
}

/* NAME=VALUE overrides a bare file. `origins` has the bare file that gave each argument. */
static void bind_bare(Command *command, Arguments *arguments, const char *path,
                      const char **origins)
{
    Context *c = command->c;
    TensorFile file = read_tensor_file(c, path);
    bool any = false;
    for (size_t i = 0; i < arguments->count; i++) {
        const char *name = arguments->params[i]->name;
        const StoredTensor *stored = tensor_file_find(&file, name);
        any |= stored != NULL;
        if (stored && origins[i])
            FAIL(c, "both %s and %s have a tensor `%s`; choose with %s=FILE", origins[i], path,
                 name, name);
        if (stored && arguments->args[i].kind == TILE_ARG_NONE) {
            bind_stored(command, arguments, i, &file, stored);
            origins[i] = path;
        }
    }
    if (!any)
        FAIL(c, "%s has %s, but kernel `%s` takes %s; bind a tensor with NAME=%s:TENSOR", path,
             tensor_file_names(c, &file), tile_kernel_name(arguments->kernel),
             parameter_names(c, arguments), path);
}

static void allocate_outputs(Command *command, Arguments *arguments)
{
    CALL(command, tile_kernel_infer, arguments->kernel, arguments->args, arguments->count);
    for (size_t i = 0; i < arguments->count; i++) {
        const TileArg *arg = &arguments->args[i];
        if (arg->kind != TILE_ARG_ARRAY || arg->value.data)
            continue;
        Shape shape = {.rank = arg->rank};
        memcpy(shape.extents, arg->extents, sizeof shape.extents);
        bind_array(arguments, i,
                   tensor_new(command->c, arguments->params[i]->name,
                              elem_named(tile_type_name(arg->type)), &shape));
    }
}

Arguments *collect_arguments(Command *command)
{
    Context *c = command->c;
    Arguments *arguments = NEW(c, Arguments);
    open_module(command);
    arguments->kernel =
        tile_module_kernel(command->module, command->options.kernel, &command->error);
    require(command, arguments->kernel);
    for (const TileParam *param; (param = tile_kernel_param(arguments->kernel, arguments->count));)
        arguments->params[arguments->count++] = param;

    const Words *words = &command->options.arguments;
    Words bare = {0};
    for (int i = 0; i < words->count; i++)
        if (!bind_named(command, arguments, words->items[i]))
            PUSH(c, bare, words->items[i]);
    const char *origins[TILE_MAX_PARAMS] = {0};
    for (int i = 0; i < bare.count; i++)
        bind_bare(command, arguments, bare.items[i], origins);
    allocate_outputs(command, arguments);
    return arguments;
}

bool is_result(const Arguments *arguments, size_t index)
{
    TileParamKind kind = arguments->params[index]->kind;
    return arguments->args[index].kind == TILE_ARG_ARRAY &&
           (kind == TILE_PARAM_OUT || kind == TILE_PARAM_INOUT);
}

Arguments *copy_arguments(Context *c, const Arguments *arguments)
{
    Arguments *copy = NEW(c, Arguments);
    *copy = *arguments;
    for (size_t i = 0; i < arguments->count; i++)
        if (is_result(arguments, i))
            bind_array(copy, i, tensor_copy(c, &arguments->tensors[i]));
    return copy;
}

Arguments *upload_arguments(Command *command, const Arguments *arguments, int device)
{
    Arguments *uploaded = NEW(command->c, Arguments);
    *uploaded = *arguments;
    for (size_t i = 0; i < arguments->count; i++) {
        if (arguments->args[i].kind != TILE_ARG_ARRAY)
            continue;
        const Tensor *tensor = &arguments->tensors[i];
        void *buffer = tile_device_alloc(device, tensor_bytes(tensor), &command->error);
        require(command, buffer);
        PUSH(command->c, command->device_buffers, buffer);
        CALL(command, tile_copy_to_device, buffer, tensor->data, tensor_bytes(tensor));
        uploaded->args[i].value.data = buffer;
    }
    return uploaded;
}
