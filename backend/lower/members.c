/* The members of lists. Where an array has a parameter for its address, a stride or an extent, a
 * list has one for the address of a column: a word for each member, in memory that nothing writes.
 */
#include "backend/lower/lower.h"

enum { WORD_BYTES = 8 };

/* 0 where the guard is false. */
static Operand read_column(Lowering *l, Recipe column, PtxType type, Operand member, Operand guard)
{
    Ptx *p = l->p;
    Operand word =
        ptx_mad(p, ptx_resize(p, member, B32), imm(WORD_BYTES), parameter(l, column, B64));
    return ptx_read(p, "ld.global.nc", vector_suffix(type == B64 ? 8 : 4, 1),
                    ptx_address(p, word, 0), ptx_resize(p, imm(0), type), guard);
}

static Operand member_word(Lowering *l, Recipe column, PtxType type, const Value *member,
                           const Value *count)
{
    Operand at = scalar(l, member), exists = ptx_within(l->p, at, scalar(l, count));
    if (is_value(exists, false))
        return ptx_resize(l->p, imm(0), type);
    return read_column(l, column, type, at, exists);
}

Operand array_word(Lowering *l, const Op *op, RecipeKind kind, int axis, PtxType type)
{
    Recipe recipe = {.kind = kind, .index = op->access.param, .axis = axis};
    if (!l->plan->f->signature->params[op->access.param].list)
        return parameter(l, recipe, type);
    return member_word(l, recipe, type, AXIS_ARG(op, 0, AXIS_START), AXIS_ARG(op, 0, AXIS_EXTENT));
}

/* A binary search with no branch but the loop's. Every block reads the same few lines, so they stay
 * in L1. */
static Operand find_owner(Lowering *l, Recipe firsts, Operand block, Operand count)
{
    Ptx *p = l->p;
    Operand member = ptx_variable(p, imm(0)), left = ptx_variable(p, count);
    Branch loop = ptx_repeat(p);
    Operand half = ptx_div(p, left, imm(2)), middle = ptx_add(p, member, half);
    Operand has_begun = ptx_less_equal(p, read_column(l, firsts, B32, middle, truth(true)), block);
    Operand next = ptx_select(p, has_begun, middle, member), rest = ptx_sub(p, left, half);
    Operand again = ptx_less(p, imm(1), rest);
    ptx_move(p, member, next);
    ptx_move(p, left, rest);
    ptx_while(p, &loop, again);
    return member;
}

Operand lower_member_op(Lowering *l, const Op *op)
{
    Recipe column = {.kind = RECIPE_SYMBOL, .index = op->index};
    if (op->code == OP_OWN_SYMBOL)
        return member_word(l, column, register_type(l, op->results[0]), op->args[0], op->args[1]);
    return find_owner(l, column, ptx_resize(l->p, scalar(l, op->args[0]), B32),
                      ptx_resize(l->p, scalar(l, op->args[1]), B32));
}
