/* `ptx(text, meaning, operands...)`. The meaning is an ordinary `fn`, inlined here on the operands,
 * and each of its results becomes the last operand of a `ptx` op. The interpreter hands that on,
 * and the back end keeps either it or the instructions. */
#include "frontend/builtins/builtins.h"

enum { MAX_VALUES = 8 }; /* operands, and results */

static void check_elementwise(Elaborator *e, const BuiltinCall *call, const Op *first)
{
    for (const Op *op = first; op; op = op->next) {
        bool is_control = op->code == OP_IF || op->code == OP_FOR || op->code == OP_WHILE;
        if (!is_control && !op_is(op, ELEMENTWISE) && op->code != OP_CONST &&
            op->code != OP_BROADCAST && op->code != OP_YIELD) {
            error_at(e->c, op->loc, "`%s` must work element by element, on its arguments alone",
                     call->args[1].fn->name->text);
            note_at(e->c, call->node->loc, "it gives the meaning of this `ptx`");
            give_up(e);
        }
        for (int i = 0; i < op->block_count; i++)
            check_elementwise(e, call, op->blocks[i]->first);
    }
}

/* Returns how many results there are. */
static int inline_meaning(Elaborator *e, const BuiltinCall *call, Value *const *operands, int count,
                          Value *results[MAX_VALUES])
{
    const Op *mark = ir_i64(&e->b, 0)->op;
    int base = e->operands.count;
    for (int i = 0; i < count; i++) {
        Item operand = tile_item(operands[i]);
        operand.at = call->node;
        PUSH(e->c, e->operands, operand);
    }
    Item result = inline_fn(e, call->node, call->args[1].fn, base);
    check_elementwise(e, call, mark->next);
    const Item *items = result.kind == ITEM_LIST ? result.items : &result;
    int returned = result.kind == ITEM_LIST ? result.count : given(&result);
    if (returned < 1 || returned > MAX_VALUES)
        reject(e, call->args[1].at, "`%s` must return from 1 to %d values",
               call->args[1].fn->name->text, MAX_VALUES);
    for (int i = 0; i < returned; i++)
        results[i] =
            to_type(e, &items[i], (Type){type_of(e, &items[i]).elem, operands[0]->type.shape});
    return returned;
}

Item builtin_ptx(Elaborator *e, const BuiltinCall *call)
{
    int count = call->rest_count;
    if (call->args[1].kind != ITEM_FN)
        reject_kind(e, &call->args[1], "the name of a `fn` that says what the PTX means");
    if (count < 1 || count > MAX_VALUES)
        reject(e, call->node, "`ptx` takes from 1 to %d operands, after its text and its meaning",
               MAX_VALUES);
    Value *operands[MAX_VALUES + 1], *values[2 * MAX_VALUES];
    Shape shape = common_shape(e, call->node, call->rest, count);
    for (int i = 0; i < count; i++)
        operands[i] = to_type(e, &call->rest[i], (Type){type_of(e, &call->rest[i]).elem, shape});
    int result_count = inline_meaning(e, call, operands, count, values);
    for (int i = 0; i < count; i++)
        values[result_count + i] = operands[i];
    const InlinePtx *ptx = read_ptx(e, &call->args[0], values, result_count, count);

    Item *results = NEW_ARRAY(e->c, Item, result_count);
    for (int i = 0; i < result_count; i++) {
        operands[count] = values[i];
        Op *op = ir_op(&e->b, OP_PTX, operands, count + 1, &values[i]->type, 1);
        op->ptx = ptx;
        op->result = i;
        results[i] = tile_item(op->results[0]);
        results[i].at = call->node;
    }
    return result_count > 1 ? make_list(e, call->node, results, result_count) : results[0];
}
