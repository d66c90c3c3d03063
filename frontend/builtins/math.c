/* The elementwise built-ins. Most are one IR op; the others are spelt with those. */
#include "frontend/builtins/builtins.h"

#include <math.h>

static Item apply(Elaborator *e, const BuiltinCall *call, OpCode code, Takes takes,
                  const Item *operands)
{
    Item result = apply_op(e, call->node, code, takes, operands, call->name);
    result.at = call->node;
    return result;
}

Item builtin_float_op(Elaborator *e, const BuiltinCall *call)
{
    return apply(e, call, call->code, TAKES_FLOATS, call->args);
}

Item builtin_integer_op(Elaborator *e, const BuiltinCall *call)
{
    return apply(e, call, call->code, TAKES_INTEGERS, call->args);
}

/* Integers have no NaN for `fmax` and `fmin` to ignore. */
Item builtin_extreme(Elaborator *e, const BuiltinCall *call)
{
    if (call->code == OP_FMAX || call->code == OP_FMIN)
        return elem_is_float(common_elem(e, call->args, 2, TAKES_NUMBERS, call->name))
                   ? builtin_float_op(e, call)
                   : apply(e, call, call->code == OP_FMAX ? OP_MAX : OP_MIN, TAKES_NUMBERS,
                           call->args);
    return apply(e, call, call->code, TAKES_NUMBERS, call->args);
}

Item builtin_abs(Elaborator *e, const BuiltinCall *call)
{
    return apply(e, call, OP_ABS, TAKES_NUMBERS, call->args);
}

Item builtin_tanh(Elaborator *e, const BuiltinCall *call)
{
    OpCode code = expect_flag(e, &call->args[1]) ? OP_TANH_FAST : OP_TANH;
    return apply(e, call, code, TAKES_FLOATS, call->args);
}

Item builtin_atan(Elaborator *e, const BuiltinCall *call)
{
    return apply(e, call, OP_ATAN2, TAKES_FLOATS, (Item[]){call->args[0], float_item(1)});
}

/* The bits are those of the operand's own type, however narrow. */
Item builtin_count_bits(Elaborator *e, const BuiltinCall *call)
{
    Builder *b = &e->b;
    const Item *number = &call->args[0];
    Elem wide = common_elem(e, number, 1, TAKES_INTEGERS, call->name);
    Value *x = own_tile(e, number).value;
    if (x->type.elem == ELEM_BOOL)
        reject_kind(e, number, "an integer");
    int spare = elem_bits(wide) - elem_bits(x->type.elem);
    if (spare)
        x = ir_with(b, OP_AND, ir_convert(b, x, wide), UINT32_MAX >> spare);
    Value *count = ir_convert(b, ir_unary(b, call->code, x), ELEM_I32);
    return tile_item(ir_with(b, OP_SUB, count, call->code == OP_CLZ ? spare : 0));
}

/* An integer is already whole, and stays an integer. */
Item builtin_rounding(Elaborator *e, const BuiltinCall *call)
{
    if (elem_is_float(type_of(e, &call->args[0]).elem))
        return builtin_float_op(e, call);
    return apply(e, call, OP_CONVERT, TAKES_NUMBERS, call->args);
}

Item builtin_clamp(Elaborator *e, const BuiltinCall *call)
{
    Item raised[] = {apply(e, call, OP_MAX, TAKES_NUMBERS, call->args), call->args[2]};
    return apply(e, call, OP_MIN, TAKES_NUMBERS, raised);
}

Item builtin_isnan(Elaborator *e, const BuiltinCall *call)
{
    Item x = apply(e, call, OP_CONVERT, TAKES_FLOATS, call->args);
    return apply(e, call, OP_NE, TAKES_NUMBERS, (Item[]){x, x});
}

Item builtin_isinf(Elaborator *e, const BuiltinCall *call)
{
    Item size = apply(e, call, OP_ABS, TAKES_FLOATS, call->args);
    return apply(e, call, call->code, TAKES_NUMBERS, (Item[]){size, float_item(INFINITY)});
}

Item builtin_where(Elaborator *e, const BuiltinCall *call)
{
    const Item *condition = &call->args[0], *choices = &call->args[1];
    common_elem(e, condition, 1, TAKES_BOOLS, "where");
    if (choices[0].kind == ITEM_VIEW && choices[1].kind == ITEM_VIEW) {
        expect_same_kind_of_view(e, &choices[0], &choices[1]);
        Item test = own_tile(e, condition);
        if (test.value->type.shape.rank)
            reject_kind(e, condition, "a scalar bool to choose between views");
        return view_item(choose_view(e, call->node, test.value, choices[0].view, choices[1].view));
    }
    if (condition->kind == ITEM_CONSTANT && is_exact(&choices[0]) &&
        choices[0].kind == choices[1].kind)
        return choices[!condition->bits];
    Type type = {choice_elem(e, choices, 2, "where"), common_shape(e, call->node, call->args, 3)};
    Value *test = to_type(e, condition, (Type){ELEM_BOOL, type.shape});
    Item a = to_tile(e, &choices[0], type), b = to_tile(e, &choices[1], type);
    Item result = tile_item(ir_ternary(&e->b, OP_SELECT, test, a.value, b.value));
    if (a.wide || b.wide) {
        Value *then = wide_half(e, &a), *otherwise = wide_half(e, &b);
        result.wide = ir_ternary(&e->b, OP_SELECT, test, then, otherwise);
    }
    return result;
}

/* An integer literal is a pattern of the target's width: bitcast(0x7f800000, f32). */
static Elem literal_elem(const Item *number, Elem to)
{
    if (number->elem != ELEM_BOOL)
        return number->elem;
    if (number->kind == ITEM_FLOAT)
        return elem_size(to) == 8 ? ELEM_F64 : ELEM_F32;
    Elem elem = ELEM_I8;
    while (!elem_is_integer(elem) || elem_bits(elem) != elem_bits(to) ||
           elem_is_signed(elem) != (number->integer < 0))
        elem++;
    return elem;
}

Item builtin_bitcast(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0];
    Elem to = expect_type(e, &call->args[1]);
    Elem from = is_exact(x) ? literal_elem(x, to) : type_of(e, x).elem;
    if (to == ELEM_BOOL || to == ELEM_TF32)
        reject(e, call->node, "not every bit pattern is a %s; convert with `as`",
               elem_info[to].name);
    Value *bits = to_elem(e, x, from == ELEM_BOOL ? ELEM_U8 : from);
    if (elem_bits(from) == elem_bits(to) && !given(&call->args[2]))
        return tile_item(ir_bitcast(&e->b, bits, to));

    Shape shape = bits->type.shape.rank ? bits->type.shape : (Shape){1, {1}};
    int axis =
        given(&call->args[2]) ? expect_axis(e, call, &call->args[2], shape.rank) : shape.rank - 1;
    int64_t extents[MAX_RANK], width = (int64_t)shape.dims[axis] * elem_bits(from);
    if (width % elem_bits(to))
        reject(e, call->node,
               "`bitcast` cannot make whole elements of %s, which has %d bits, from %s, which has "
               "%d along axis %d",
               elem_info[to].name, elem_bits(to), type_string(e->c, bits->type), (int)width, axis);
    for (int i = 0; i < shape.rank; i++)
        extents[i] = i == axis ? width / elem_bits(to) : shape.dims[i];
    make_shape(e, call->node, extents, shape.rank);
    return tile_item(ir_repack(&e->b, ir_reshape(&e->b, bits, shape), to, axis));
}
