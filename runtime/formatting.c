/* Words for the runtime's data. Nothing here allocates, so errors can use it. */
#include "runtime/formatting.h"

#include "support/format.h"

#include <inttypes.h>

const char *buffer_printf(TextBuffer *buffer, const char *format, ...)
{
    static const char ellipsis[] = "...";
    size_t capacity = sizeof buffer->text;
    if (buffer->length >= capacity)
        return buffer->text;
    va_list args;
    va_start(args, format);
    buffer->length +=
        format_list(buffer->text + buffer->length, capacity - buffer->length, format, args);
    va_end(args);
    if (buffer->length >= capacity) {
        size_t at = capacity - sizeof ellipsis;
        while (at && (buffer->text[at] & 0xc0) == 0x80)
            at--;
        memcpy(buffer->text + at, ellipsis, sizeof ellipsis);
    }
    return buffer->text;
}

const char *buffer_add_once(TextBuffer *buffer, const char *item)
{
    size_t length = strlen(item);
    for (const char *at = buffer->text; *at; at += strspn(at, ", ")) {
        if (!strncmp(at, item, length) && (at[length] == ',' || !at[length]))
            return buffer->text;
        at += strcspn(at, ",");
    }
    return buffer_printf(buffer, "%s%s", buffer->length ? ", " : "", item);
}

const char *format_passed(TextBuffer *buffer, const TileArg *array)
{
    if (array->kind == TILE_ARG_LIST) {
        const TileArg *first = array->value.data;
        buffer_printf(buffer, "a list of %" PRId64, array->extents[0]);
        return array->extents[0] ? buffer_printf(buffer, " %s arrays", tile_type_name(first->type))
                                 : buffer->text;
    }
    buffer_printf(buffer, "%s[", tile_type_name(array->type));
    for (int axis = 0; axis < array->rank; axis++)
        buffer_printf(buffer, "%s%" PRId64, axis ? ", " : "", array->extents[axis]);
    return buffer_printf(buffer, "]");
}

const char *format_param(TextBuffer *buffer, const Param *param)
{
    if (param->absent)
        return buffer_printf(buffer, "%s: none", param->name);
    const char *mode = param->kind == PARAM_OUT     ? "out "
                       : param->kind == PARAM_INOUT ? "inout "
                                                    : "";
    buffer_printf(buffer, "%s: %s%s", param->name, mode, elem_info[param->elem].name);
    if (param->kind != PARAM_SCALAR) {
        if (param->list)
            buffer_printf(buffer, "[%s]", param->extents[0].text);
        buffer_printf(buffer, param->batched ? "[..." : "[");
        for (int axis = param->list; axis < param->rank; axis++)
            buffer_printf(buffer, "%s%s", axis > param->list ? ", " : "",
                          param->extents[axis].text);
        return buffer_printf(buffer, "]");
    }
    if (!param->optional)
        return buffer->text;
    if (param->formula)
        return buffer_printf(buffer, " = %s", param->formula);
    if (elem_is_float(param->elem))
        return buffer_printf(buffer, " = %.*g", param->elem == ELEM_F64 ? 15 : 6,
                             elem_to_double(param->elem, param->fallback));
    if (elem_is_signed(param->elem))
        return buffer_printf(buffer, " = %" PRId64, (int64_t)param->fallback);
    return buffer_printf(buffer, " = %" PRIu64, param->fallback);
}

const char *format_params(TextBuffer *buffer, const Signature *signature)
{
    buffer_printf(buffer, "(");
    for (int i = 0; i < signature->param_count; i++) {
        buffer_printf(buffer, "%s", i ? ", " : "");
        format_param(buffer, &signature->params[i]);
    }
    return buffer_printf(buffer, ")");
}

const char *format_statics(TextBuffer *buffer, const Signature *signature)
{
    for (int i = 0; i < signature->static_count; i++)
        buffer_printf(buffer, "%s%s=%s", i ? " " : "", signature->statics[i].name,
                      signature->statics[i].text);
    return buffer->text;
}

/* Each fact is added with a leading ", ". */
static void add_array_facts(TextBuffer *list, const Signature *signature, const ArrayFacts *facts)
{
    if (facts->unit_axis)
        buffer_printf(list, ", stride 1 on axis %d", facts->unit_axis - 1);
    if (facts->align_log2)
        buffer_printf(list, ", %d-byte aligned", 1 << facts->align_log2);
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (facts->stride_log2[axis])
            buffer_printf(list, ", %d divides the stride of axis %d", 1 << facts->stride_log2[axis],
                          axis);
    if (facts->folds)
        buffer_printf(list, ", up to %d leading axes that do not merge", facts->folds + 1);
    if (facts->like)
        buffer_printf(list, ", aligned like %s", signature->params[facts->like - 1].name);
    buffer_printf(list, "%s%s%s%s",
                  facts->is_small   ? ", small"
                  : facts->fits_i32 ? ", fits i32"
                                    : "",
                  facts->nonzero ? ", no zero extent or stride" : "",
                  facts->noalias ? ", noalias" : "", facts->is_constant ? ", constant" : "");
}

static void add_group(TextBuffer *buffer, size_t start, const char *name, TextBuffer *list)
{
    if (list->length)
        buffer_printf(buffer, "%s%s:%s", buffer->length > start ? "; " : "", name, list->text + 1);
    list->length = 0;
}

const char *format_facts(TextBuffer *buffer, const Signature *signature, const Facts *facts)
{
    size_t start = buffer->length;
    TextBuffer list = {0};
    for (int i = 0; i < signature->param_count; i++) {
        add_array_facts(&list, signature, &facts->arrays[i]);
        if (facts->scalars[i].multiple_log2)
            buffer_printf(&list, ", a multiple of %d", 1 << facts->scalars[i].multiple_log2);
        if (facts->scalars[i].value)
            buffer_printf(&list, ", equal to %d", facts->scalars[i].value);
        add_group(buffer, start, signature->params[i].name, &list);
    }
    for (int i = 0; i < signature->symbol_count; i++) {
        if (facts->symbols[i].multiple_log2)
            buffer_printf(&list, ", a multiple of %d", 1 << facts->symbols[i].multiple_log2);
        if (facts->symbols[i].at_least)
            buffer_printf(&list, ", at least %d", facts->symbols[i].at_least);
        if (facts->symbols[i].at_most)
            buffer_printf(&list, ", at most %d", facts->symbols[i].at_most);
        if (facts->symbols[i].fits_i32)
            buffer_printf(&list, ", fits i32");
        add_group(buffer, start, signature->symbols[i], &list);
    }
    return buffer->length > start ? buffer->text : buffer_printf(buffer, "nothing");
}

const char *format_launch(TextBuffer *buffer, const Entry *entry)
{
    buffer_printf(buffer, "%d threads", entry->threads);
    if (entry->cluster > 1)
        buffer_printf(buffer, ", clusters of %d", entry->cluster);
    if (entry->clusters > 1)
        buffer_printf(buffer, ", %d %s and %d bytes of workspace for each block of the grid",
                      entry->clusters, entry->cluster > 1 ? "clusters" : "blocks",
                      entry->workspace);
    if (entry->packed > 1)
        buffer_printf(buffer, ", %d blocks packed into one", entry->packed);
    if (entry->resident)
        buffer_printf(buffer, ", %d resident on each SM", entry->resident);
    return buffer_printf(buffer, ", %d bytes of shared memory", entry->shared_bytes);
}
