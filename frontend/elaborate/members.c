/* The members of lists. An extent that only lists have is each member's own, so the header's terms
 * that use one are worked out again for the member in hand. If the grid uses one it is *ragged*:
 * the launch is a single row of all the members' blocks, and a block looks up whose it is.
 *
 *     grid(cdiv(n, 4), count), with n = 5, 0, 9       block   0 1 2 3 4
 *                                                     bid(0)  0 1 0 1 2
 *                                                     bid(1)  0 0 2 2 2 */
#include "frontend/elaborate/elaborator.h"

static Value *member_op(Elaborator *e, OpCode code, int symbol, Value *operand, Value *count)
{
    Op *op = ir_op(&e->b, code, (Value *[]){operand, count}, 2, &(Type){.elem = ELEM_I64}, 1);
    op->index = symbol;
    return op->results[0];
}

/* `values` has the terms that are made already. */
static Value *replay(Elaborator *e, int index, Value *member, Value *count, Value **values)
{
    const Term *term = &e->signature->terms[index];
    if (values[index])
        return values[index];
    if (term->code == OP_CONST)
        return ir_const(&e->b, term->elem, term->bits);
    if (term->code == OP_SYMBOL && !(e->signature->own_symbols >> term->bits & 1))
        return e->symbols[term->bits];
    if (term->code == OP_SYMBOL)
        return values[index] = member_op(e, OP_OWN_SYMBOL, (int)term->bits, member, count);
    if (!op_info[term->code].arity)
        return ir_leaf(&e->b, term->code, term->elem, (int)term->bits);
    Value *args[3] = {0};
    descend(e, NULL);
    for (int i = 0; i < op_info[term->code].arity; i++)
        args[i] = replay(e, term->args[i], member, count, values);
    e->depth--;
    return values[index] = ir_elementwise(&e->b, term->code, term->elem, args);
}

static Value **no_values(Elaborator *e)
{
    spend(e, NULL, e->signature->term_count);
    e->operations += e->signature->term_count / 8;
    return NEW_ARRAY(e->c, Value *, e->signature->term_count);
}

const View *open_list(Elaborator *e, const Node *index, const View *list, const Item *member)
{
    const Param *param = &e->signature->params[list->param];
    if (!e->in_body)
        reject(e, index, "only the body can pick a list's member; a clause names its extents");
    if (index->kind == NODE_SLICE || index->kind == NODE_WINDOW ||
        (member->kind == ITEM_TILE && member->value->type.shape.rank))
        reject(e, index, "a list of arrays takes one member at a time, by a scalar index");
    Value *at = to_position(e, member), *count = list->axes[0].parts[VIEW_WHOLE];
    Value **values = no_values(e);
    Item extents[MAX_RANK] = {settle(tile_item(count))};
    for (int axis = 1; axis < param->rank; axis++)
        extents[axis] = settle(tile_item(replay(e, param->extents[axis].term, at, count, values)));
    return whole_array(e, list->param, extents, param->rank);
}

void enter_ragged_grid(Elaborator *e)
{
    Builder *b = &e->b;
    RaggedGrid ragged = e->signature->ragged;
    Value *count = e->blocks[ragged.axis], **values = no_values(e);
    b->f->grid[0] = ir_leaf(b, OP_SYMBOL, ELEM_I64, ragged.total);
    b->f->grid[1] = b->f->grid[2] = ir_i64(b, 1);
    Value *block = ir_leaf(b, OP_BID, ELEM_I64, 0);
    Value *member = member_op(e, OP_OWNER, ragged.first, block, count);
    Value *own =
        ir_binary(b, OP_SUB, block, member_op(e, OP_OWN_SYMBOL, ragged.first, member, count));
    own = ir_with(b, OP_MAX, own, 0); /* which it is, but ranges cannot tell */

    int inner = ragged.axis == 0, outer = ragged.axis == 2 ? 1 : 2;
    Bits rows;
    e->blocks[inner] = replay(e, e->signature->grid[inner], member, count, values);
    e->blocks[outer] = replay(e, e->signature->grid[outer], member, count, values);
    bool is_flat = ir_constant(e->blocks[outer], &rows) && rows == 1;
    e->bids[ragged.axis] = member;
    e->bids[inner] = is_flat ? own : ir_binary(b, OP_MOD, own, e->blocks[inner]);
    e->bids[outer] = is_flat ? ir_i64(b, 0) : ir_binary(b, OP_FLOORDIV, own, e->blocks[inner]);
}
