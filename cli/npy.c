/* NumPy's .npy format, versions 1 to 3: a magic string, a version, the header's length, and then
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (4, 1000), }
 *
 * in Python's syntax, before the data. */
#include "cli/tensor.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1 };

static const struct {
    const char *code;
    Elem elem;
} types[] = {
    {"b1", ELEM_BOOL}, {"i1", ELEM_I8},  {"u1", ELEM_U8},  {"i2", ELEM_I16},
    {"u2", ELEM_U16},  {"i4", ELEM_I32}, {"u4", ELEM_U32}, {"i8", ELEM_I64},
    {"u8", ELEM_U64},  {"f2", ELEM_F16}, {"f4", ELEM_F32}, {"f8", ELEM_F64},
};

typedef struct {
    Context *c;
    const char *path;
    const char *next, *end;
} Header;

static noreturn void damaged(const Header *h, const char *expected)
{
    FAIL(h->c, "%s: the .npy header is damaged: expected %s", h->path, expected);
}

static bool accept(Header *h, const char *token)
{
    while (h->next < h->end && isspace((unsigned char)*h->next))
        h->next++;
    size_t length = strlen(token);
    if ((size_t)(h->end - h->next) < length || memcmp(h->next, token, length) != 0)
        return false;
    h->next += length;
    return true;
}

static void expect(Header *h, const char *token)
{
    if (!accept(h, token))
        damaged(h, format_string(h->c, "`%s`", token));
}

static const char *read_string(Header *h)
{
    if (!accept(h, "'") && !accept(h, "\""))
        damaged(h, "a string");
    const char *start = h->next, *close = memchr(start, start[-1], (size_t)(h->end - start));
    if (!close)
        damaged(h, "the end of a string");
    h->next = close + 1;
    Text text = {.c = h->c};
    text_put_escaped(&text, format_string(h->c, "%.*s", (int)MIN(close - start, 40), start));
    return text.data ? text.data : "";
}

static int64_t read_extent(Header *h)
{
    int64_t extent = 0;
    accept(h, "");
    const char *start = h->next;
    for (; h->next < h->end && isdigit((unsigned char)*h->next); h->next++)
        if (__builtin_mul_overflow(extent, 10, &extent) ||
            __builtin_add_overflow(extent, *h->next - '0', &extent))
            damaged(h, "an extent below 2^63");
    if (h->next == start)
        damaged(h, "an extent, 0 or more");
    accept(h, "L"); /* as Python 2 wrote it */
    return extent;
}

static void read_shape(Header *h, StoredTensor *stored)
{
    stored->shape.rank = 0;
    expect(h, "(");
    while (!accept(h, ")")) {
        int64_t extent = read_extent(h);
        if (stored->shape.rank == MAX_TENSOR_RANK)
            FAIL(h->c, "%s: the array has more than %d axes, the most that a kernel takes", h->path,
                 MAX_TENSOR_RANK);
        stored->shape.extents[stored->shape.rank++] = extent;
        if (!accept(h, ",")) {
            expect(h, ")");
            break;
        }
    }
}

static void read_order(Header *h, StoredTensor *stored)
{
    stored->fortran_order = accept(h, "True");
    if (!stored->fortran_order)
        expect(h, "False");
}

static void read_type(Header *h, StoredTensor *stored)
{
    if (accept(h, "["))
        FAIL(h->c, "%s: the array has a structured type; save one of its fields", h->path);
    const char *descr = read_string(h);
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    stored->big_endian = *descr == '>';
    for (int i = 0; i < COUNT_OF(types); i++)
        if (strcmp(code, types[i].code) == 0) {
            stored->elem = types[i].elem;
            return;
        }
    if (*code == 'V' || strcmp(code, "f1") == 0)
        FAIL(h->c,
             "%s: the array is untyped ('%s'): .npy cannot name bf16 or an fp8 type; "
             "save it as .safetensors",
             h->path, descr);
    FAIL(h->c, "%s: the array's type '%s' is not one that a kernel takes; convert it with astype()",
         h->path, descr);
}

static void read_dictionary(Header *h, StoredTensor *stored)
{
    static const struct {
        const char *key;
        void (*read)(Header *, StoredTensor *);
    } fields[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};
    const char *keys = "the keys 'descr', 'fortran_order' and 'shape'";
    unsigned seen = 0;
    expect(h, "{");
    while (!accept(h, "}")) {
        const char *key = read_string(h);
        int i = 0;
        while (strcmp(key, fields[i].key) != 0)
            if (++i == COUNT_OF(fields))
                damaged(h, keys);
        expect(h, ":");
        fields[i].read(h, stored);
        seen |= 1U << i;
        accept(h, ",");
    }
    if (seen != (1U << COUNT_OF(fields)) - 1)
        damaged(h, keys);
}

bool is_npy(const TensorFile *file)
{
    return memcmp(file->bytes, magic, MIN(file->size, MAGIC_SIZE)) == 0;
}

void npy_parse(Context *c, TensorFile *file)
{
    const unsigned char *bytes = (const unsigned char *)file->bytes;
    int version = file->size > MAGIC_SIZE ? bytes[MAGIC_SIZE] : 1;
    if (version < 1 || version > 3)
        FAIL(c, "%s: .npy version %d is unknown; tilec reads 1 to 3", file->path, version);
    size_t start = MAGIC_SIZE + 2 + (version == 1 ? 2 : 4), length = 0;
    for (size_t at = start; start <= file->size && at > MAGIC_SIZE + 2; at--)
        length = length << 8 | bytes[at - 1];
    if (start + length > file->size)
        FAIL(c, "%s: the file is cut short (truncated) inside its header", file->path);

    Header header = {c, file->path, file->bytes + start, file->bytes + start + length};
    StoredTensor stored = {.bytes = header.end};
    read_dictionary(&header, &stored);

    size_t needed, present = file->size - start - length;
    const char *type = type_text(c, stored.elem, &stored.shape);
    if (!shape_bytes(&stored.shape, stored.elem, &needed))
        FAIL(c, "%s: the array claims to be %s, which is too large", file->path, type);
    if (needed > present)
        FAIL(c, "%s: the file is cut short (truncated): %s takes %zu bytes, and %zu are there",
             file->path, type, needed, present);
    PUSH(c, file->tensors, stored);
}

static const char *type_code(Elem elem)
{
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].elem == elem)
            return types[i].code;
    return NULL;
}

bool npy_can_hold(Elem elem)
{
    return type_code(elem) != NULL;
}

void npy_put_header(Text *out, const Tensor *tensor)
{
    enum { PREFIX = MAGIC_SIZE + 4, ALIGNMENT = 64 };
    Text header = {.c = out->c};
    text_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                elem_size(tensor->elem) == 1 ? '|' : '<', type_code(tensor->elem));
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        text_printf(&header, "%" PRId64 ", ", tensor->shape.extents[axis]);
    text_put(&header, "), }");
    while ((PREFIX + header.length + 1) % ALIGNMENT)
        text_put(&header, " ");
    text_put(&header, "\n");

    const unsigned char version_and_length[] = {1, 0, header.length & 0xff, header.length >> 8};
    text_put(out, magic);
    text_put_bytes(out, (const char *)version_and_length, sizeof version_and_length);
    text_put(out, header.data);
}
