/* Lists of arrays. To the compiler a list is one array with a further first axis, and so it is to
 * most of the runtime, which sees only its *summary*: an Argument that is as long as any member,
 * and of which a fact holds only if it holds of them all. Binding alone takes the members in turn,
 * the jth of every list together. Nothing is allocated, so a member is read again when it is
 * needed.
 */
#include "runtime/bind/arguments.h"

#include <inttypes.h>

static bool has_memory(const Arguments *arguments, const TileArg *array)
{
    for (int axis = 0; axis < array->rank; axis++)
        if (array->extents[axis] == 0)
            return false;
    return !arguments->shapes_only;
}

/* As read_array() with none of its checks, and then the list's axis is put first. */
void read_member(const Arguments *arguments, int index, int64_t member, Argument *arg)
{
    const TileParam *param = &arguments->params[index];
    const TileArg *array = array_at(arguments, index, member);
    memset(arg, 0, offsetof(Argument, folds));
    arg->given = true;
    arg->elem = elem_of_type(array->type);
    arg->rank = param->rank + 1;
    arg->bits = has_memory(arguments, array) ? array->value.u : 0;
    if (param->rank)
        merge_extents(param, array, arg->extents);
    if (param->rank && arg->bits)
        merge_strides(param, array, arg);
    for (int axis = param->rank; axis > 0; axis--) {
        arg->extents[axis] = arg->extents[axis - 1];
        arg->strides[axis] = arg->strides[axis - 1];
    }
    arg->extents[0] = arguments->passed[index].extents[0];
    arg->strides[0] = 0;
}

Span span_at(const Arguments *arguments, int index, int64_t member)
{
    const TileArg *array = array_at(arguments, index, member);
    Span span = {0};
    if (has_memory(arguments, array))
        measure_array(array, arguments->args[index].elem, &span);
    return span;
}

const char *name_at(TextBuffer *buffer, const Arguments *arguments, int index, int64_t member)
{
    const TileParam *param = &arguments->params[index];
    return param->list ? buffer_printf(buffer, "%s[%" PRId64 "]", param->name, member)
                       : param->name;
}

/* Addresses and strides that differ are ORed, which keeps their common factors of two, their signs
 * and their widths. Bit i of `strided` says that an earlier member has had a stride on axis i. */
static void summarize(Argument *all, const Argument *member, unsigned *strided)
{
    all->bits |= member->bits;
    for (int axis = 1; axis < all->rank; axis++) {
        all->extents[axis] = MAX(all->extents[axis], member->extents[axis - 1]);
        if (!member->bits || member->extents[axis - 1] == 1)
            continue;
        int64_t stride = member->strides[axis - 1], both = all->strides[axis] | stride;
        bool differs = *strided >> axis & 1 && all->strides[axis] != stride;
        all->strides[axis] = differs && both == 1 ? 3 : both;
        *strided |= 1U << axis;
    }
    all->folds[0].jump |= (int64_t)all_jumps(member);
    all->fold_count = MAX(all->fold_count, member->fold_count);
}

TileStatus read_list(Arguments *arguments, int index, TileError *error)
{
    TileParam param = arguments->params[index];
    const TileArg *passed = &arguments->passed[index];
    int64_t count = passed->extents[0];
    if (count < 0 || count > TILE_MAX_LIST || (count && !passed->value.data))
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "`%s` must be a list of at most %d arrays, but has %" PRId64 " at %p",
                         param.name, TILE_MAX_LIST, count, passed->value.data);
    Argument *all = &arguments->args[index], member;
    Span *hull = &arguments->spans[index];
    *all = (Argument){.given = true, .elem = ELEM_F32, .rank = param.rank + 1, .extents = {count}};
    /* Inference is asked to describe the members of such a list. */
    if (arguments->shapes_only && param.kind == TILE_PARAM_OUT && !param.optional && count &&
        array_at(arguments, index, 0)->kind == TILE_ARG_NONE) {
        all->given = false;
        return TILE_OK;
    }
    arguments->lists |= 1ULL << index;
    unsigned strided = 0;
    for (int64_t j = 0; j < count; j++) {
        const TileArg *array = array_at(arguments, index, j);
        Span span = {0};
        memset(&member, 0, offsetof(Argument, folds));
        if (read_array(&param, array, arguments->shapes_only, &member, &span, NULL)) {
            TextBuffer name = {0}; /* which takes time to write */
            param.name = name_at(&name, arguments, index, j);
            return read_array(&param, array, arguments->shapes_only, &(Argument){0}, &span, error);
        }
        if (j && member.elem != all->elem)
            return error_set(error, TILE_ERROR_ARGUMENT,
                             "`%s[%" PRId64 "]` has the element type %s, but `%s[0]` has %s\n"
                             "pass each type in a list, and a call, of its own",
                             param.name, j, elem_info[member.elem].name, param.name,
                             elem_info[all->elem].name);
        all->elem = member.elem;
        summarize(all, &member, &strided);
        if (span.end)
            *hull =
                hull->end ? (Span){MIN(hull->begin, span.begin), MAX(hull->end, span.end)} : span;
    }
    return TILE_OK;
}

int64_t count_members(const Arguments *arguments)
{
    int64_t most = 0;
    for (uint64_t rest = arguments->lists; rest; rest &= rest - 1)
        most = MAX(most, count_arrays(arguments, __builtin_ctzll(rest)));
    return most;
}

void copy_lists(Context *c, TileArg *args, size_t count)
{
    for (TileArg *list = args; list < args + count; list++) {
        if (list->kind != TILE_ARG_LIST)
            continue;
        TileArg *members = NEW_ARRAY(c, TileArg, list->extents[0]);
        if (list->value.data)
            memcpy(members, list->value.data, (size_t)list->extents[0] * sizeof *members);
        list->value.data = members;
    }
}

Mismatch bind_member(const Signature *signature, Arguments *arguments, int64_t member, Call *call)
{
    for (uint64_t rest = arguments->lists; rest; rest &= rest - 1) {
        int i = __builtin_ctzll(rest);
        if (count_arrays(arguments, i))
            read_member(arguments, i, member, &arguments->args[i]);
    }
    Mismatch found = bind_arrays(signature, arguments, member == 0, call);
    found.member = member;
    return found;
}

/* Saturates, as an extent of the grid does that overflows. */
static int64_t add_blocks(int64_t total, const int64_t grid[3], int member_axis)
{
    int64_t x = grid[(member_axis + 1) % 3], y = grid[(member_axis + 2) % 3], own;
    if (x <= 0 || y <= 0)
        return total;
    return __builtin_mul_overflow(x, y, &own) || __builtin_add_overflow(total, own, &total)
               ? INT64_MAX
               : total;
}

Mismatch bind_lists(const Signature *signature, Arguments *arguments, Call *call, int64_t *columns)
{
    Argument summaries[MAX_PARAMS];
    int64_t count = count_members(arguments), blocks = 0, all[MAX_SYMBOLS] = {0};
    const RaggedGrid *ragged = &signature->ragged;
    Mismatch found = {.kind = MISMATCH_NONE};
    for (uint64_t rest = arguments->lists; rest; rest &= rest - 1)
        summaries[__builtin_ctzll(rest)] = arguments->args[__builtin_ctzll(rest)];
    for (int64_t j = 0; j < MAX(count, 1); j++) {
        if ((found = bind_member(signature, arguments, j, call)).kind)
            break;
        if (ragged->first) {
            call->symbols[ragged->first] = blocks;
            if (j < call->grid[ragged->axis])
                blocks = add_blocks(blocks, call->grid, ragged->axis);
        }
        for (int i = 0; i < signature->symbol_count; i++) {
            all[i] |= call->symbols[i];
            if (columns && count)
                columns[i * count + j] = call->symbols[i];
        }
    }
    for (uint64_t rest = arguments->lists; rest; rest &= rest - 1)
        arguments->args[__builtin_ctzll(rest)] = summaries[__builtin_ctzll(rest)];
    if (found.kind)
        return found;
    memcpy(call->symbols, all, sizeof all);
    if (ragged->first) {
        call->grid[0] = call->symbols[ragged->total] = blocks;
        call->grid[1] = call->grid[2] = 1;
    }
    return found;
}
