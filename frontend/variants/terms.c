/* Reads the scalar IR of a kernel's header as terms that the host can evaluate at launch. */
#include "frontend/variants/header.h"

static int intern_term(Terms *terms, Term term, Loc loc)
{
    for (int i = 0; i < terms->terms.count; i++)
        if (terms_equal(&terms->terms.items[i], &term))
            return i;
    terms->e->b.loc = loc;
    spend(terms->e, NULL, terms->terms.count / 16);
    if (terms->terms.count == MAX_TERMS)
        reject(terms->e, NULL,
               "the kernel's clauses and extents are too large: the limit is %d "
               "operations",
               MAX_TERMS);
    PUSH(terms->e->c, terms->terms, term);
    return terms->terms.count - 1;
}

/* Terms have no effects, so both sides of an `if` can be computed. */
static Term select_term(Terms *terms, const Value *value)
{
    const Op *op = value->op;
    Term term = {.code = OP_SELECT, .elem = value->type.elem};
    int index = 0;
    while (op->results[index] != value)
        index++;
    term.args[0] = add_term(terms, op->args[0]);
    for (int side = 0; side < 2; side++)
        term.args[1 + side] = add_term(terms, op->blocks[side]->last->args[index]);
    return term;
}

static Term make_term(Terms *terms, const Value *value)
{
    const Op *op = value->op;
    Term term = {.code = op->code, .elem = value->type.elem};
    if (op->code == OP_IF)
        return select_term(terms, value);
    if (op->code == OP_CONST)
        term.bits = op->bits;
    else if (op->code == OP_SCALAR || op->code == OP_SYMBOL)
        term.bits = (Bits)op->index;
    else if (op->code != OP_NUM_SMS && !op_is(op, ELEMENTWISE))
        reject(terms->e, NULL,
               "clauses and extents are worked out at launch, on scalars; they "
               "cannot use tiles or run-time loops");
    for (int i = 0; i < op->arg_count; i++)
        term.args[i] = add_term(terms, op->args[i]);
    return term;
}

int add_term(Terms *terms, const Value *value)
{
    Elaborator *e = terms->e;
    if (!terms->term_of[value->id]) {
        e->b.loc = value->op->loc;
        descend(e, NULL);
        terms->term_of[value->id] = 1 + intern_term(terms, make_term(terms, value), value->op->loc);
        e->depth--;
    }
    return terms->term_of[value->id] - 1;
}

static bool combine_forms(OpCode code, Linear a, Linear b, Linear *form)
{
    if (a.symbol >= 0 && b.symbol >= 0 && (code == OP_MUL || a.symbol != b.symbol))
        return false;
    Exact sign = code == OP_SUB ? -1 : 1, scale = a.scale + sign * b.scale;
    Exact offset = a.offset + sign * b.offset;
    if (code == OP_MUL) {
        scale = (Exact)a.scale * b.offset + (Exact)b.scale * a.offset;
        offset = (Exact)a.offset * b.offset;
    }
    *form = (Linear){scale ? MAX(a.symbol, b.symbol) : -1, (int64_t)scale, (int64_t)offset};
    return form->scale == scale && form->offset == offset;
}

bool linear_form(Elaborator *e, const Value *value, Linear *form)
{
    const Op *op = value->op;
    if (!op || value->type.elem != ELEM_I64)
        return false;
    if (op->code == OP_CONST || op->code == OP_SYMBOL) {
        *form =
            op->code == OP_CONST ? (Linear){-1, 0, (int64_t)op->bits} : (Linear){op->index, 1, 0};
        return true;
    }
    Linear a = {.symbol = -1}, b;
    e->b.loc = op->loc;
    descend(e, NULL);
    bool linear = false;
    if (op->code == OP_NEG)
        linear = linear_form(e, op->args[0], &b) && combine_forms(OP_SUB, a, b, form);
    else if (op->code == OP_ADD || op->code == OP_SUB || op->code == OP_MUL)
        linear = linear_form(e, op->args[0], &a) && linear_form(e, op->args[1], &b) &&
                 combine_forms(op->code, a, b, form);
    e->depth--;
    return linear;
}
