/* The safetensors format: the header's length in 8 bytes, then JSON such as
 *
 *     {"x": {"dtype": "BF16", "shape": [4, 1000], "data_offsets": [0, 8000]}}
 *
 * before the data. Jansson allocates from the arena, so a failure may unwind through it. */
#include "cli/tensor.h"

#include <jansson.h>
#include <string.h>

static const struct {
    const char *dtype;
    Elem elem;
} types[] = {
    {"BOOL", ELEM_BOOL}, {"I8", ELEM_I8},        {"U8", ELEM_U8},        {"I16", ELEM_I16},
    {"U16", ELEM_U16},   {"I32", ELEM_I32},      {"U32", ELEM_U32},      {"I64", ELEM_I64},
    {"U64", ELEM_U64},   {"F16", ELEM_F16},      {"BF16", ELEM_BF16},    {"F32", ELEM_F32},
    {"F64", ELEM_F64},   {"F8_E4M3", ELEM_E4M3}, {"F8_E5M2", ELEM_E5M2}, {"F8_E8M0", ELEM_E8M0},
    {"F4", ELEM_E2M1},
};

enum { LENGTH_SIZE = 8, MAX_HEADER_SIZE = 100000000 /* the format's own limit */ };

static Context *json_context; /* Jansson's allocator takes no argument */

static void *json_allocate(size_t size)
{
    return allocate(json_context, size, 1);
}

static void json_release(void *memory)
{
    (void)memory;
}

static void use_arena_for_json(Context *c)
{
    json_context = c;
    json_set_alloc_funcs(json_allocate, json_release);
}

static noreturn void damaged(Context *c, const TensorFile *file, const char *name, const char *why)
{
    FAIL(c, "%s: the header of tensor `%.80s` is damaged: %s", file->path, name, why);
}

static StoredTensor describe(Context *c, const TensorFile *file, size_t data_start,
                             const char *name, json_t *entry)
{
    StoredTensor stored = {.name = name, .elem = ELEM_COUNT};
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        damaged(c, file, name, error.text);
    if (!json_is_array(shape))
        damaged(c, file, name, "its shape is not a list");
    if (begin < 0 || end < begin)
        damaged(c, file, name, "its data_offsets are out of order");
    if ((size_t)end > file->size - data_start)
        FAIL(c,
             "%s: the file is cut short (truncated): tensor `%.80s` ends at byte %zu, "
             "and there are %zu",
             file->path, name, data_start + (size_t)end, file->size);
    stored.bytes = file->bytes + data_start + begin;

    for (int i = 0; i < COUNT_OF(types); i++)
        if (strcmp(dtype, types[i].dtype) == 0)
            stored.elem = types[i].elem;
    if (stored.elem == ELEM_COUNT)
        stored.unusable = format_string(c, "has the type %.20s, which no kernel takes", dtype);
    else if (json_array_size(shape) > MAX_TENSOR_RANK)
        stored.unusable = format_string(c, "has %zu axes; a kernel takes at most %d",
                                        json_array_size(shape), MAX_TENSOR_RANK);
    if (stored.unusable)
        return stored;

    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const json_t *extent = json_array_get(shape, axis);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0)
            damaged(c, file, name, "its shape must be whole numbers, 0 or more");
        stored.shape.extents[stored.shape.rank++] = json_integer_value(extent);
    }
    size_t needed;
    if (!shape_bytes(&stored.shape, stored.elem, &needed) || needed != (size_t)(end - begin))
        damaged(c, file, name,
                format_string(c, "%s does not take the %lld bytes that its data_offsets span",
                              type_text(c, stored.elem, &stored.shape), end - begin));
    return stored;
}

void safetensors_parse(Context *c, TensorFile *file)
{
    if (file->size <= LENGTH_SIZE)
        FAIL(c, "%s: the file is cut short (truncated): it has only %zu bytes", file->path,
             file->size);
    uint64_t length = elem_load(ELEM_U64, file->bytes);
    if (length > MAX_HEADER_SIZE)
        FAIL(c, "%s: the file starts with neither a .npy nor a safetensors header", file->path);
    if (length > file->size - LENGTH_SIZE)
        FAIL(c, "%s: the file is cut short (truncated) inside its header", file->path);

    use_arena_for_json(c);
    json_error_t error;
    json_t *header = json_loadb(file->bytes + LENGTH_SIZE, length,
                                JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!json_is_object(header))
        FAIL(c, "%s: the safetensors header is damaged: %s", file->path,
             header ? "it is not a JSON object" : error.text);
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        StoredTensor stored =
            describe(c, file, LENGTH_SIZE + length, name, json_object_iter_value(at));
        PUSH(c, file->tensors, stored);
    }
}

static const char *dtype_of(Elem elem)
{
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].elem == elem)
            return types[i].dtype;
    return NULL;
}

bool safetensors_can_hold(const Tensor *tensor)
{
    return dtype_of(tensor->elem) && (tensor->elem != ELEM_E2M1 || tensor->count % 2 == 0);
}

void safetensors_put_header(Text *out, const Tensor *tensors, int count)
{
    Context *c = out->c;
    use_arena_for_json(c);
    json_t *header = json_object();
    json_int_t offset = 0;
    for (const Tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (strcmp(tensor->name, "__metadata__") == 0)
            FAIL(c, "safetensors reserves the name `__metadata__`; rename the parameter");
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            json_array_append_new(shape, json_integer(tensor->shape.extents[axis]));
        json_int_t end = offset + (json_int_t)tensor_bytes(tensor);
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_of(tensor->elem), "shape",
                                  shape, "data_offsets", offset, end);
        if (json_object_set_new(header, tensor->name, entry) != 0)
            FAIL(c, "the name `%s` is not UTF-8", tensor->name);
        offset = end;
    }
    const char *json = json_dumps(header, JSON_COMPACT);
    CHECK(c, json != NULL);
    int padding = (int)(-strlen(json) % LENGTH_SIZE);
    char length[LENGTH_SIZE];
    elem_store(ELEM_U64, length, strlen(json) + (size_t)padding);
    text_put_bytes(out, length, sizeof length);
    text_printf(out, "%s%*s", json, padding, "");
}
