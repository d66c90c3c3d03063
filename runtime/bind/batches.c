/* Leading batch axes. A parameter `x: f32[...m, n]` sees all but the last axis of its argument as
 * one. Neighbours whose strides line up merge, and wherever two do not, the axis has a Fold:
 *
 *     extents [2, 3, 4, n], strides [5000, 4 * n, n, 1]
 *     extent 24, stride n, and every 12 rows a jump of 5000 - 12 * n */
#include "runtime/bind/arguments.h"

static int count_leading(const TileParam *param, const TileArg *passed)
{
    return passed->rank - param->rank + 1;
}

bool merge_extents(const TileParam *param, const TileArg *passed, int64_t *extents)
{
    int leading = count_leading(param, passed);
    bool overflow = false;
    extents[0] = 1;
    for (int axis = 0; axis < leading; axis++)
        overflow |= __builtin_mul_overflow(extents[0], passed->extents[axis], &extents[0]);
    for (int axis = 1; axis < param->rank; axis++)
        extents[axis] = passed->extents[leading + axis - 1];
    return !overflow;
}

/* The array's span has been measured, so no stride times its extent is far out of range. */
void merge_strides(const TileParam *param, const TileArg *passed, Argument *arg)
{
    int leading = count_leading(param, passed);
    int64_t period = 1;
    uint64_t expected = 0;
    for (int axis = leading - 1; axis >= 0; axis--) {
        int64_t extent = passed->extents[axis], stride = passed->strides[axis];
        if (extent == 1)
            continue;
        if (period == 1)
            arg->strides[0] = stride;
        else if ((uint64_t)stride != expected)
            arg->folds[arg->fold_count++] = (Fold){period, (int64_t)((uint64_t)stride - expected)};
        period *= extent;
        expected = (uint64_t)stride * (uint64_t)extent;
    }
    for (int axis = 1; axis < param->rank; axis++)
        arg->strides[axis] = arg->extents[axis] == 1 ? 0 : passed->strides[leading + axis - 1];
}

/* Of the given arrays whose batch has the name of this one's, the first with the most axes in it;
 * or -1. Of a list, only that member counts. */
static int find_model(const Arguments *arguments, int index, int64_t member)
{
    const TileParam *params = arguments->params;
    int model = -1, most = -1;
    for (int i = 0; i < arguments->count; i++) {
        if (!params[i].batched || !count_arrays(arguments, i))
            continue;
        int leading = count_leading(&params[i], array_at(arguments, i, member));
        if (leading > most && strcmp(params[i].extents[0], params[index].extents[0]) == 0) {
            model = i;
            most = leading;
        }
    }
    return model;
}

TileStatus check_batch(const Arguments *arguments, int index, int64_t member, TileError *error)
{
    const TileParam *params = arguments->params;
    const TileArg *own = array_at(arguments, index, member);
    int leading = count_leading(&params[index], own);
    int model = leading > 1 ? find_model(arguments, index, member) : index;
    const TileArg *other = array_at(arguments, model, member);
    if ((leading == count_leading(&params[model], other) &&
         memcmp(own->extents, other->extents, (size_t)leading * sizeof *own->extents) == 0) ||
        (params[model].list && member >= count_arrays(arguments, model)))
        return TILE_OK;
    return error_set(error, TILE_ERROR_ARGUMENT,
                     "`%s` is %s and `%s` is %s, but their leading axes, `...%s`, must be the same",
                     name_at(&(TextBuffer){0}, arguments, model, member),
                     format_passed(&(TextBuffer){0}, other),
                     name_at(&(TextBuffer){0}, arguments, index, member),
                     format_passed(&(TextBuffer){0}, own), params[index].extents[0]);
}

TileStatus describe_output(const Arguments *arguments, int index, int64_t member, TileArg *output,
                           TileError *error)
{
    const TileParam *params = arguments->params;
    const Argument *arg = &arguments->args[index];
    int model = params[index].batched ? find_model(arguments, index, member) : -1;
    int64_t extents[2 * MAX_RANK];
    int rank = 0;
    if (model >= 0) {
        const TileArg *like = array_at(arguments, model, member);
        rank = count_leading(&params[model], like);
        memcpy(extents, like->extents, (size_t)rank * sizeof *extents);
    }
    for (int axis = (model >= 0) + !!params[index].list; axis < arg->rank; axis++)
        extents[rank++] = arg->extents[axis];
    if (rank > MAX_RANK)
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "with the leading axes of `%s`, `%s` would have rank %d, and the limit "
                         "is %d",
                         params[model].name, params[index].name, rank, MAX_RANK);
    *output = tile_array(NULL, type_of_elem(arg->elem), rank, extents, NULL);
    return TILE_OK;
}
