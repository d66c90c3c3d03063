/* `merge` says how the variables of two shares of the loop before it become those of both. */
#include "frontend/builtins/builtins.h"

enum { MAX_MERGED = 16, MERGER_DEPTH = 12 };

/* The loop whose results these are, each once and none left out. */
static Op *expect_loop(Elaborator *e, const Item *list, const Item *items, int count)
{
    Op *loop = items[0].kind == ITEM_TILE ? defined_by(items[0].value, OP_FOR) : NULL;
    for (int i = 0; i < count; i++) {
        if (!loop || items[i].kind != ITEM_TILE || items[i].value->op != loop ||
            loop->parent != e->b.block)
            reject(e, items[i].at,
                   "`merge` takes the variables of one `for` over a `range`, just as the loop "
                   "leaves them; it must be in the same block, and have no `break` or `return`");
        if (may_have_twin(items[i].value->type.elem))
            reject(e, items[i].at, "`merge` cannot take an %s variable; keep it in f16 or f32",
                   elem_info[items[i].value->type.elem].name);
        for (int earlier = 0; earlier < i; earlier++)
            if (items[earlier].value == items[i].value)
                reject(e, items[i].at, "this variable is given twice");
    }
    if (loop->has_merge)
        reject(e, list->at, "the loop has a `merge` already");
    if (count != loop->result_count)
        reject(e, list->at, "the loop changes %d variables, and `merge` must have them all",
               loop->result_count);
    return loop;
}

static void check_pure(Elaborator *e, const BuiltinCall *call, const Block *block)
{
    EACH_OP(op, block) {
        if (op_is(op, ACCESSES | REPORTS) || op->code == OP_MERGE) {
            error_at(e->c, op->loc, "`%s` runs only if the loop is split, so it cannot use %s",
                     call->args[1].fn->name->text,
                     op_is(op, ACCESSES)  ? "memory"
                     : op_is(op, REPORTS) ? "`assert` or `print`"
                                          : "`merge`");
            note_at(e->c, call->node->loc, "it is passed to `merge` here");
            give_up(e);
        }
        for (int i = 0; i < op->block_count; i++)
            check_pure(e, call, op->blocks[i]);
    }
}

static void inline_merger(Elaborator *e, const BuiltinCall *call, const Item *variables, Op *op)
{
    const Node *fn = call->args[1].fn;
    int count = op->arg_count, base = e->operands.count;
    Item *rest = NEW_ARRAY(e->c, Item, call->rest_count);
    for (int i = 0; i < call->rest_count; i++)
        rest[i] = call->rest[i];
    Region region = open_region(e, call->node, op);
    for (int i = 0; i < 2 * count; i++) {
        Item param = tile_item(ir_add_param(e->b.f, region.block, op->args[i % count]->type));
        PUSH(e->c, e->operands, param);
    }
    for (int i = 0; i < call->rest_count; i++)
        PUSH(e->c, e->operands, rest[i]);
    Item result = inline_fn(e, call->node, fn, base);
    const Item *results = result.kind == ITEM_LIST ? result.items : &result;
    int returned = result.kind == ITEM_LIST ? result.count : given(&result);
    if (returned != count)
        reject(e, call->node, "`%s` must return %d value%s, one for each variable, but returns %d",
               fn->name->text, count, count == 1 ? "" : "s", returned);
    check_pure(e, call, region.block);
    Value *yields[MAX_MERGED];
    for (int i = 0; i < count; i++)
        yields[i] =
            to_assigned(e, &results[i], op->args[i]->type, quote_node(e, variables[i].at)).value;
    ir_yield(&e->b, yields, count);
    close_region(e, &region);
}

Item builtin_merge(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0], *items = x->kind == ITEM_LIST ? x->items : x;
    int count = x->kind == ITEM_LIST ? x->count : 1;
    if (count < 1 || count > MAX_MERGED)
        reject(e, x->at, "`merge` takes from 1 to %d variables", MAX_MERGED);
    if (call->args[1].kind != ITEM_FN)
        reject_kind(e, &call->args[1], "the name of a `fn`");
    expect_loop(e, x, items, count)->has_merge = true;

    Op *op = ir_op(&e->b, OP_MERGE, NULL, 0, NULL, 0);
    Item *results = NEW_ARRAY(e->c, Item, count);
    for (int i = 0; i < count; i++) {
        ir_add_arg(e->b.f, op, items[i].value);
        results[i] = tile_item(ir_add_result(e->b.f, op, items[i].value->type));
        results[i].at = call->node;
    }
    e->depth += MERGER_DEPTH;
    inline_merger(e, call, items, op);
    e->depth -= MERGER_DEPTH;
    return count > 1 ? make_list(e, call->node, results, count) : results[0];
}
