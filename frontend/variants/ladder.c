/* The values among which an `auto` static parameter is chosen. */
#include "frontend/variants/header.h"

#include <string.h>

/* Steps are finest where tensor cores' tiles lie, and where a row's padding costs most. */
static const int64_t usual[] = {
    8,     16,    24,    32,    48,     64,     80,     96,     112,    128,   160,   192,
    224,   256,   320,   384,   512,    768,    1024,   1280,   1536,   2048,  2560,  3072,
    3584,  4096,  5120,  6144,  7168,   8192,   10240,  13312,  16384,  20480, 25600, 32768,
    40960, 51200, 65536, 81920, 102400, 131072, 163840, 204800, 262144,
};

static Ladder usual_up_to(Elaborator *e, const Node *node)
{
    Item most = evaluate(e, node);
    if (most.kind != ITEM_INTEGER || most.integer < usual[0])
        reject_kind(e, &most, "an integer of 8 or more, known at compile time");
    int count = COUNT_OF(usual);
    while (usual[count - 1] > most.integer)
        count--;
    return (Ladder){count, usual};
}

Ladder ladder_of(Elaborator *e, const StaticSyntax *item)
{
    if (item->values->kind == NODE_NAME)
        return (Ladder){COUNT_OF(usual), usual};
    const Node *first = item->values->items;
    if (first && !first->next && first->kind == NODE_KEYWORD &&
        strcmp(first->name->text, "max") == 0)
        return usual_up_to(e, first->left);
    int count = 0;
    int64_t *values = NEW_ARRAY(e->c, int64_t, count_nodes(item->values->items));
    EACH_NODE(node, item->values->items) {
        if (node->kind == NODE_KEYWORD)
            reject(e, node, "`auto` takes values, as in `auto(64, 128)`, or else only `max =`");
        Item value = evaluate(e, node);
        if (value.kind != ITEM_INTEGER || value.integer < 1 || value.integer > MAX_TILE_ELEMENTS)
            reject_kind(e, &value, "an integer from 1 to 2^20, known at compile time");
        int at = count++;
        for (; at > 0 && values[at - 1] > value.integer; at--)
            values[at] = values[at - 1];
        values[at] = (int64_t)value.integer;
        if (count > MAX_LADDER || (at > 0 && values[at - 1] == values[at]))
            reject(e, node, "`auto` takes up to %d values, each once", MAX_LADDER);
    }
    if (!count)
        reject(e, item->values, "`auto()` has no value to choose; write `auto`, or list some");
    return (Ladder){count, values};
}

Ladder *list_ladders(Context *c, const KernelOutline *kernel, const Define *defines,
                     int define_count)
{
    Elaborator *e = new_header_elaborator(c, kernel, defines, define_count);
    Ladder *ladders = NEW_ARRAY(c, Ladder, kernel->static_count);
    for (int i = 0; i < kernel->static_count; i++)
        if (kernel->automatic >> i & 1)
            ladders[i] = ladder_of(e, &kernel->syntax->statics.items[i]);
    return ladders;
}
