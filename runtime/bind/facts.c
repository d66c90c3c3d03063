/* What is true of a call's arguments. Source is compiled once for each distinct Facts, so those
 * that cannot improve the code are left out: a batch size that is a multiple of 2, 4 or 8 in turn
 * must not cost three compilations. */
#include "runtime/bind/arguments.h"

static uint8_t multiple_log2(uint64_t value)
{
    return (uint8_t)__builtin_ctzll(value | 1U << MAX_ALIGN_LOG2);
}

static bool is_empty(const Argument *array)
{
    return array->bits == 0;
}

static bool has_unit_stride(const Argument *array, int axis)
{
    return array->strides[axis] == 1 || array->extents[axis] == 1 || is_empty(array);
}

static bool fits_i32(const Argument *array)
{
    for (int axis = 0; axis < array->rank; axis++)
        if (array->extents[axis] >= I32_EXTENT_LIMIT || (uint64_t)array->strides[axis] > INT32_MAX)
            return false;
    return true;
}

static bool is_nonzero(const Argument *array)
{
    for (int axis = 0; axis < array->rank; axis++)
        if (array->strides[axis] == 0 && array->extents[axis] != 1)
            return false;
    return true;
}

static bool are_alike(const Argument *a, const Argument *b)
{
    const uint64_t modulus = 1 << MAX_ALIGN_LOG2;
    if (a->rank == 0 || a->rank != b->rank ||
        (a->bits / elem_size(a->elem) - b->bits / elem_size(b->elem)) % modulus)
        return false;
    /* A stride that one array never uses says nothing of the other's. */
    for (int axis = 0; axis < a->rank; axis++)
        if (((uint64_t)a->strides[axis] - (uint64_t)b->strides[axis]) % modulus ||
            (a->extents[axis] == 1) != (b->extents[axis] == 1))
            return false;
    return true;
}

/* The last axis if it can be; else one along which elements really are adjacent; else -1. */
static int find_unit_axis(const Argument *array)
{
    int last = array->rank - 1;
    if (last < 0 || has_unit_stride(array, last))
        return last;
    while (last >= 0 && array->strides[last] != 1)
        last--;
    return last;
}

static void find_array_facts(const Arguments *arguments, int index, ArrayFacts *facts)
{
    const Argument *array = &arguments->args[index];
    int unit_axis = find_unit_axis(array);
    facts->fits_i32 = fits_i32(array);
    facts->nonzero = is_nonzero(array);
    facts->noalias = !(arguments->overlapping >> index & 1);
    if (unit_axis < 0)
        return; /* every access is of one element, whatever the alignment */
    facts->unit_axis = (uint8_t)(1 + unit_axis);
    facts->align_log2 = multiple_log2(array->bits);
    for (int axis = 0; axis < array->rank; axis++)
        if (axis != unit_axis)
            facts->stride_log2[axis] = multiple_log2((uint64_t)array->strides[axis]);
    for (int other = index - 1; other >= 0; other--)
        if (are_alike(array, &arguments->args[other]))
            facts->like = (uint8_t)(1 + other);
}

void facts_of_call(const Signature *signature, const Arguments *arguments, const Call *call,
                   Facts *facts)
{
    uint64_t inner_symbols = 0, scalars = 0;
    memset(facts, 0, sizeof *facts);
    int64_t blocks = call->grid[0] * call->grid[1] * call->grid[2];
    facts->grid = blocks * SPARSE_SMS <= call->num_sms ? GRID_SPARSE
                  : blocks <= call->num_sms            ? GRID_FEW
                                                       : GRID_ANY;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        if (param->kind == PARAM_SCALAR || param->absent)
            continue;
        find_array_facts(arguments, i, &facts->arrays[i]);
        int unit_axis = facts->arrays[i].unit_axis;
        if (unit_axis)
            term_inputs(signature, param->extents[unit_axis - 1].term, &inner_symbols, &scalars);
    }
    for (int i = 0; i < signature->symbol_count; i++) {
        facts->symbols[i].fits_i32 = call->symbols[i] < I32_EXTENT_LIMIT;
        if (inner_symbols >> i & 1)
            facts->symbols[i].multiple_log2 = multiple_log2((uint64_t)call->symbols[i]);
    }
}

static bool array_facts_hold(const ArrayFacts *facts, const Arguments *arguments, int index)
{
    const Argument *array = &arguments->args[index];
    for (int axis = 0; axis < array->rank; axis++)
        if (multiple_log2((uint64_t)array->strides[axis]) < facts->stride_log2[axis])
            return false;
    return multiple_log2(array->bits) >= facts->align_log2 &&
           (!facts->unit_axis || has_unit_stride(array, facts->unit_axis - 1)) &&
           (!facts->fits_i32 || fits_i32(array)) && (!facts->nonzero || is_nonzero(array)) &&
           (!facts->noalias || !(arguments->overlapping >> index & 1)) &&
           (!facts->like || are_alike(array, &arguments->args[facts->like - 1]));
}

bool facts_hold(const Facts *facts, const Signature *signature, const Arguments *arguments,
                const Call *call)
{
    for (int i = 0; i < signature->param_count; i++)
        if (signature->params[i].kind != PARAM_SCALAR && arguments->args[i].given &&
            !array_facts_hold(&facts->arrays[i], arguments, i))
            return false;
    for (int i = 0; i < signature->symbol_count; i++)
        if (multiple_log2((uint64_t)call->symbols[i]) < facts->symbols[i].multiple_log2 ||
            (facts->symbols[i].fits_i32 && call->symbols[i] >= I32_EXTENT_LIMIT))
            return false;
    return true;
}
