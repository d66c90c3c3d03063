/* From TileArg to Argument. Every size is computed with overflow checks here, so that later steps
 * can trust an array's span. */
#include "runtime/bind/arguments.h"

#include "runtime/formatting.h"

#include <inttypes.h>

_Static_assert((int)TILE_MAX_RANK == MAX_RANK && (int)TILE_MAX_PARAMS == MAX_PARAMS, "limits");
_Static_assert(sizeof(TileArg) == 136 && sizeof(TileError) == 8192, "the ABI is fixed");

static const Elem elems[] = {
    [TILE_NO_TYPE] = ELEM_COUNT, [TILE_BOOL] = ELEM_BOOL, [TILE_I8] = ELEM_I8,
    [TILE_U8] = ELEM_U8,         [TILE_I16] = ELEM_I16,   [TILE_U16] = ELEM_U16,
    [TILE_I32] = ELEM_I32,       [TILE_U32] = ELEM_U32,   [TILE_I64] = ELEM_I64,
    [TILE_U64] = ELEM_U64,       [TILE_F32] = ELEM_F32,   [TILE_F16] = ELEM_F16,
    [TILE_BF16] = ELEM_BF16,     [TILE_E4M3] = ELEM_E4M3, [TILE_E5M2] = ELEM_E5M2,
    [TILE_I4] = ELEM_I4,         [TILE_U4] = ELEM_U4,     [TILE_E2M1] = ELEM_E2M1,
    [TILE_E8M0] = ELEM_E8M0,     [TILE_F64] = ELEM_F64,
};

Elem elem_of_type(TileType type)
{
    return (unsigned)type < COUNT_OF(elems) ? elems[type] : ELEM_COUNT;
}

TileType type_of_elem(Elem elem)
{
    for (int type = 0; type < COUNT_OF(elems); type++)
        if (elems[type] == elem)
            return (TileType)type;
    return TILE_NO_TYPE;
}

const char *tile_type_name(TileType type)
{
    Elem elem = elem_of_type(type);
    return elem == ELEM_COUNT ? NULL : elem_info[elem].name;
}

size_t tile_type_size(TileType type)
{
    return (tile_type_bits(type) + 7) / 8;
}

size_t tile_type_bits(TileType type)
{
    Elem elem = elem_of_type(type);
    return elem == ELEM_COUNT ? 0 : (size_t)elem_bits(elem);
}

#define REFUSE(...) error_set(error, TILE_ERROR_ARGUMENT, __VA_ARGS__)

static TileStatus refuse_rank(const TileParam *param, const TileArg *passed, TileError *error)
{
    if ((unsigned)passed->rank > MAX_RANK)
        REFUSE("`%s` has rank %d", param->name, passed->rank);
    else
        REFUSE("`%s` is %s, of rank %d", param->name, format_passed(&(TextBuffer){0}, passed),
               passed->rank);
    error_append(error, ", but must have rank %d", param->rank - param->batched);
    if (param->batched)
        error_append(error, " to %d", MAX_RANK);
    return TILE_ERROR_ARGUMENT;
}

static TileStatus read_shape(const TileParam *param, const TileArg *passed, Argument *arg,
                             TileError *error)
{
    arg->elem = elem_of_type(passed->type);
    arg->rank = param->rank;
    if (arg->elem == ELEM_COUNT)
        return REFUSE("`%s` has element type %d, which is not a TileType", param->name,
                      passed->type);
    if ((unsigned)passed->rank > MAX_RANK)
        return refuse_rank(param, passed, error);
    for (int axis = 0; axis < passed->rank; axis++)
        if (passed->extents[axis] < 0)
            return REFUSE("`%s` has the negative extent %" PRId64 " on axis %d", param->name,
                          passed->extents[axis], axis);
    if (passed->rank == param->rank)
        for (int axis = 0; axis < arg->rank; axis++)
            arg->extents[axis] = passed->extents[axis];
    else if (!param->batched || passed->rank < param->rank - 1)
        return refuse_rank(param, passed, error);
    else if (!merge_extents(param, passed, arg->extents))
        return REFUSE("`%s` is %s, and the product of its leading axes overflows", param->name,
                      format_passed(&(TextBuffer){0}, passed));
    return TILE_OK;
}

bool measure_array(const TileArg *passed, Elem elem, Span *span)
{
    uint64_t address = passed->value.u;
    int64_t below = 0, above = 1;
    bool overflow = false;
    for (int axis = 0; axis < passed->rank; axis++) {
        int64_t reach;
        overflow |=
            __builtin_mul_overflow(passed->strides[axis], passed->extents[axis] - 1, &reach);
        overflow |= __builtin_add_overflow(below, MIN(reach, 0), &below);
        overflow |= __builtin_add_overflow(above, MAX(reach, 0), &above);
    }
    overflow |= __builtin_mul_overflow(below, elem_size(elem), &below);
    overflow |= __builtin_mul_overflow(above, elem_size(elem), &above);
    if (elem_is_packed(elem)) {
        below >>= 1;
        above -= above / 2;
    }
    *span = (Span){address + (uint64_t)below, address + (uint64_t)above};
    return !overflow && span->begin <= address && address < span->end && span->end <= INT64_MAX;
}

static TileStatus read_memory(const TileParam *param, const TileArg *passed, Argument *arg,
                              Span *span, TileError *error)
{
    for (int axis = 0; axis < arg->rank; axis++)
        if (arg->extents[axis] == 0)
            return TILE_OK;
    for (int axis = 0; axis < passed->rank && is_written(param); axis++)
        if (passed->strides[axis] == 0 && passed->extents[axis] != 1)
            return REFUSE("`%s` is written, but has stride 0 on axis %d, of extent %" PRId64 "\n"
                          "pass an array whose elements are apart, not a broadcast one",
                          param->name, axis, passed->extents[axis]);
    arg->bits = (uintptr_t)passed->value.data;
    if (!arg->bits)
        return REFUSE("`%s` is %s, but its pointer is null", param->name,
                      format_passed(&(TextBuffer){0}, passed));
    if (arg->bits & (elem_size(arg->elem) - 1))
        return REFUSE("`%s` is at %#" PRIx64 ", but %s elements must be aligned to %d bytes",
                      param->name, arg->bits, elem_info[arg->elem].name, elem_size(arg->elem));
    if (!measure_array(passed, arg->elem, span))
        return REFUSE("`%s` is %s, and with its strides reaches outside the address space",
                      param->name, format_passed(&(TextBuffer){0}, passed));
    if (passed->rank != arg->rank)
        merge_strides(param, passed, arg);
    else
        for (int axis = 0; axis < arg->rank; axis++)
            arg->strides[axis] = arg->extents[axis] == 1 ? 0 : passed->strides[axis];
    if (arg->fold_count && arg->extents[0] > UINT32_MAX)
        return REFUSE("`%s` is %s, with leading axes whose strides do not line up; the limit on "
                      "their product is then 2^32 - 1",
                      param->name, format_passed(&(TextBuffer){0}, passed));
    return TILE_OK;
}

static TileStatus refuse_count(const Arguments *arguments, size_t count, const char *missing,
                               TileError *error)
{
    if (missing)
        REFUSE("`%s` is missing", missing);
    else
        REFUSE("there are too many arguments");
    error_append(error, ": %zu passed, and the kernel takes %d (", count, arguments->count);
    for (int i = 0; i < arguments->count; i++)
        error_append(error, "%s%s", i ? ", " : "", arguments->params[i].name);
    error_append(error, ")");
    return TILE_ERROR_ARGUMENT;
}

static TileStatus check_form(const TileParam *param, const TileArg *passed, TileArgKind wanted,
                             TileError *error)
{
    static const char *const kinds[] = {[TILE_ARG_NONE] = "none",
                                        [TILE_ARG_ARRAY] = "an array",
                                        [TILE_ARG_INT] = "a number",
                                        [TILE_ARG_LIST] = "a list"};
    uint32_t reserved = 0;
    for (int i = 0; i < COUNT_OF(passed->reserved); i++)
        reserved |= passed->reserved[i];
    if (reserved || (unsigned)passed->kind > TILE_ARG_LIST)
        return REFUSE("`%s` is not a valid TileArg: make it with tile_array(), tile_int() or their "
                      "like",
                      param->name);
    bool is_number = passed->kind == TILE_ARG_UINT || passed->kind == TILE_ARG_FLOAT;
    TileArgKind kind = is_number ? TILE_ARG_INT : passed->kind;
    if (kind == wanted)
        return TILE_OK;
    REFUSE("`%s` is %s, but must be %s", param->name, kinds[kind], kinds[wanted]);
    if (wanted != TILE_ARG_INT)
        error_append(error, " of %srank %d", wanted == TILE_ARG_LIST ? "arrays of " : "",
                     param->rank);
    return TILE_ERROR_ARGUMENT;
}

TileStatus read_array(const TileParam *param, const TileArg *passed, bool shapes_only,
                      Argument *arg, Span *span, TileError *error)
{
    arg->given = true;
    TRY(check_form(param, passed, TILE_ARG_ARRAY, error));
    TRY(read_shape(param, passed, arg, error));
    return shapes_only ? TILE_OK : read_memory(param, passed, arg, span, error);
}

static TileStatus read_given(Arguments *arguments, int index, TileError *error)
{
    const TileParam *param = &arguments->params[index];
    const TileArg *passed = &arguments->passed[index];
    Argument *arg = &arguments->args[index];
    if (param->kind != TILE_PARAM_SCALAR && !param->list)
        return read_array(param, passed, arguments->shapes_only, arg, &arguments->spans[index],
                          error);
    arg->given = true;
    TRY(check_form(param, passed, param->list ? TILE_ARG_LIST : TILE_ARG_INT, error));
    return param->list ? read_list(arguments, index, error) : TILE_OK;
}

void reset_scalars(Arguments *arguments)
{
    for (int i = 0; i < arguments->count; i++) {
        Argument *arg = &arguments->args[i];
        if (!arg->given || arguments->params[i].kind != TILE_PARAM_SCALAR)
            continue;
        const TileArg *passed = &arguments->passed[i];
        bool is_float = passed->kind == TILE_ARG_FLOAT;
        arg->elem = is_float ? ELEM_F32 : passed->kind == TILE_ARG_INT ? ELEM_I64 : ELEM_U64;
        arg->bits = is_float ? elem_from_double(ELEM_F32, passed->value.f) : passed->value.u;
    }
}

TileStatus read_arguments(Arguments *arguments, const TileParam *params, int param_count,
                          const TileArg *args, size_t count, bool shapes_only, TileError *error)
{
    bool has_batches = false;
    arguments->count = param_count;
    arguments->params = params;
    arguments->passed = args;
    arguments->shapes_only = shapes_only;
    arguments->lists = 0;
    if (count && !args)
        return error_set(error, TILE_ERROR_USAGE, "`args` is NULL, but `count` is %zu", count);
    if (count > (size_t)param_count)
        return refuse_count(arguments, count, NULL, error);
    for (int i = 0; i < param_count; i++) {
        bool reached = (size_t)i < count;
        memset(&arguments->args[i], 0, offsetof(Argument, folds));
        arguments->spans[i] = (Span){0};
        if (reached && args[i].kind != TILE_ARG_NONE)
            TRY(read_given(arguments, i, error));
        else if (!params[i].optional && !reached)
            return refuse_count(arguments, count, params[i].name, error);
        else if (!params[i].optional && !(shapes_only && params[i].kind == TILE_PARAM_OUT))
            return REFUSE("`%s` is missing, and is not optional", params[i].name);
        has_batches |= arguments->args[i].rank && args[i].rank > params[i].rank;
    }
    for (int i = 0; i < param_count && (has_batches || arguments->lists); i++)
        for (int64_t j = 0; params[i].batched && j < count_arrays(arguments, i); j++)
            TRY(check_batch(arguments, i, j, error));
    return find_overlaps(arguments, error);
}
