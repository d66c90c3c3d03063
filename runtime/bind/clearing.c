/* Which of a gradient's results a launch must zero first: those that its blocks add to, or do not
 * write all of. */
#include "runtime/bind/arguments.h"

static bool may_be_cleared(const Param *param)
{
    return param->kind == PARAM_OUT && param->formula;
}

bool is_gradient(const Signature *signature)
{
    for (int i = 0; i < signature->param_count; i++)
        if (may_be_cleared(&signature->params[i]))
            return true;
    return false;
}

static bool is_dense(const Argument *array, Span span)
{
    uint64_t bytes = (uint64_t)elem_size(array->elem);
    for (int axis = 0; axis < array->rank; axis++)
        bytes *= (uint64_t)array->extents[axis];
    return bytes == span.end - span.begin;
}

TileStatus find_cleared(const Signature *signature, const Arguments *arguments, const Call *call,
                        uint64_t *cleared, TileError *error)
{
    Call own = *call;
    own.args = arguments->args;
    *cleared = 0;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        Span span = arguments->spans[i];
        if (!may_be_cleared(param) || !span.end)
            continue;
        if (arguments->overlapping >> i & 1)
            return error_set(error, TILE_ERROR_ARGUMENT,
                             "`%s` overlaps another array, which a gradient may read at any time\n"
                             "pass an array of its own",
                             param->name);
        if (term_value(signature, &own, param->formula_term))
            continue;
        if (!is_dense(&arguments->args[i], span))
            return error_set(error, TILE_ERROR_ARGUMENT,
                             "`%s` is zeroed before this launch, so it can have no gaps\n"
                             "pass a dense array",
                             param->name);
        *cleared |= 1ULL << i;
    }
    return TILE_OK;
}
