/* Operators, and the elementwise ops that built-ins share with them. */
#include "frontend/elaborate/elaborator.h"

static const struct {
    const char *text;
    OpCode code;
    Takes takes;
    bool swapped;
} operators[OPERATOR_COUNT] = {
#define OPERATOR(id, ...) [OPERATOR_##id] = {__VA_ARGS__},
#include "frontend/syntax/operators.def"
#undef OPERATOR
};

/* The count keeps its own type until it is brought to the left operand's, too large if it was. */
static Item apply_shift(Elaborator *e, const Node *at, OpCode code, const Item *operands,
                        const char *what)
{
    Builder *b = &e->b;
    const Item *count = &operands[1];
    Elem elem = common_elem(e, &operands[0], 1, TAKES_INTEGERS, what);
    Elem count_elem = common_elem(e, count, 1, TAKES_INTEGERS, what);
    Type type = {is_exact(&operands[0]) ? count_elem : elem, common_shape(e, at, operands, 2)};
    int width = 8 * elem_size(type.elem);
    Value *by;
    if (is_exact(count)) {
        by = ir_i64(b, count->integer < 0 || count->integer > width ? width : (int)count->integer);
    } else if (elem_size(count_elem) > elem_size(type.elem)) {
        by = to_elem(e, count, ELEM_U64);
        by = ir_binary(b, OP_MIN, by, ir_splat(b, by->type, (Bits)width));
    } else {
        by = to_elem(e, count, count_elem);
    }
    by = ir_broadcast(b, ir_convert(b, by, type.elem), type.shape);
    return tile_item(ir_binary(b, code, to_type(e, &operands[0], type), by));
}

/* The functions of floats end exactness; these do not. */
static bool stays_exact(OpCode code, Takes takes)
{
    return takes == TAKES_FLOATS ? code == OP_DIV : code != OP_MULHI;
}

Item apply_op(Elaborator *e, const Node *at, OpCode code, Takes takes, const Item *operands,
              const char *what)
{
    int count = op_info[code].arity;
    bool exact = stays_exact(code, takes), known = true;
    for (int i = 0; i < count; i++) {
        exact &= is_exact(&operands[i]);
        known &= is_static(&operands[i]);
    }
    e->b.loc = at->loc;
    Item result;
    if (!exact && (code == OP_SHL || code == OP_SHR)) {
        result = apply_shift(e, at, code, operands, what);
        return known ? settle(result) : result;
    }
    Elem elem = common_elem(e, operands, count, takes, what);
    if (exact)
        return count == 1 ? exact_unary(e, at, code, operands)
                          : exact_binary(e, at, code, &operands[0], &operands[1]);
    if (code == OP_MOD && elem_is_float(elem))
        code = OP_FMOD;
    Type type = {elem, common_shape(e, at, operands, count)};
    Value *args[3] = {0};
    for (int i = 0; i < count; i++)
        args[i] = to_type(e, &operands[i], type);
    result = tile_item(code == OP_CONVERT ? args[0]
                       : count == 1       ? ir_unary(&e->b, code, args[0])
                       : count == 2       ? ir_binary(&e->b, code, args[0], args[1])
                                          : ir_ternary(&e->b, code, args[0], args[1], args[2]));
    return known ? settle(result) : result;
}

/* x ** n by squaring, which keeps an exact integer exact. */
static Item multiply_out(Elaborator *e, const Node *at, Item x, uint64_t n)
{
    Item result = x;
    for (int bit = 62 - __builtin_clzll(n); bit >= 0; bit--) {
        result = apply_op(e, at, OP_MUL, TAKES_NUMBERS, (Item[]){result, result}, "**");
        if (n >> bit & 1)
            result = apply_op(e, at, OP_MUL, TAKES_NUMBERS, (Item[]){result, x}, "**");
    }
    return result;
}

static Item apply_power(Elaborator *e, const Node *at, const Item *operands)
{
    enum { MOST_FLOAT_FACTORS = 16 }; /* each adds a rounding */
    const Item *x = &operands[0], *n = &operands[1];
    bool floating = elem_is_float(common_elem(e, operands, 2, TAKES_NUMBERS, "**"));
    if (floating && is_exact(x) && is_exact(n))
        return exact_binary(e, at, OP_POW, x, n);
    if (n->kind == ITEM_INTEGER && !floating && n->integer < 0)
        reject(e, n->at, "an integer has no negative power; make the base a float");
    if (n->kind == ITEM_INTEGER && n->integer == 0 && is_exact(x))
        return integer_item(1);
    if (n->kind == ITEM_INTEGER && n->integer > 0 &&
        (!floating || n->integer <= MOST_FLOAT_FACTORS))
        return multiply_out(e, at, apply_op(e, at, OP_CONVERT, TAKES_NUMBERS, x, "**"),
                            (uint64_t)n->integer);
    return apply_op(e, at, floating ? OP_POW : OP_IPOW, TAKES_NUMBERS, operands, "**");
}

/* Whether two items, not both numbers, are equal. */
static bool same_static(Elaborator *e, const Node *at, const Item *x, const Item *y)
{
    spend(e, at, 1);
    if (x->kind == ITEM_NONE || y->kind == ITEM_NONE)
        return x->kind == y->kind;
    if (x->kind == ITEM_TYPE && y->kind == ITEM_TYPE)
        return x->elem == y->elem;
    if (is_exact(x) && is_exact(y))
        return exact_binary(e, at, OP_EQ, x, y).bits;
    if (x->kind != ITEM_LIST || y->kind != ITEM_LIST)
        reject(e, at, "cannot compare %s with %s%s", describe_item(e, x), describe_item(e, y),
               x->kind == ITEM_VIEW || y->kind == ITEM_VIEW ? "; read a view with `load(...)`"
                                                            : "");
    bool same = x->count == y->count;
    for (int i = 0; same && i < x->count; i++)
        same = same_static(e, at, &x->items[i], &y->items[i]);
    return same;
}

Item apply_operator(Elaborator *e, const Node *at, Operator op, const Item *operands)
{
    const Item *x = &operands[0], *y = &operands[1];
    if ((op == OPERATOR_EQUAL || op == OPERATOR_UNEQUAL) && !(is_number(x) && is_number(y)))
        return bool_item(same_static(e, at, x, y) == (op == OPERATOR_EQUAL));
    if (op == OPERATOR_POWER)
        return apply_power(e, at, operands);
    Item swapped[2];
    if (operators[op].swapped) {
        common_shape(e, at, operands, 2); /* so that an error gives them in order */
        swapped[0] = *y;
        swapped[1] = *x;
        operands = swapped;
    }
    Item result =
        apply_op(e, at, operators[op].code, operators[op].takes, operands, operators[op].text);
    bool decisive = op == OPERATOR_OR;
    if ((op == OPERATOR_AND || op == OPERATOR_OR) &&
        (is_static_bool(x, decisive) || is_static_bool(y, decisive)))
        return settle(result);
    return result;
}
