/* The constructors of elementwise ops. They fold constants, and identities that hold for every
 * input: x + 0 is x for an integer, but not for a float, which may be -0. */
#include "ir/builder.h"

static Value *splat_like(Builder *b, const Value *like, Elem elem, Bits bits)
{
    return ir_splat(b, (Type){elem, like->type.shape}, bits);
}

/* The host's `exp` is not the GPU's, so a constant that only some facts reveal is not folded. */
static Value *fold_constants(Builder *b, OpCode code, Elem elem, Value *const *args)
{
    int arity = op_info[code].arity;
    Bits bits[3];
    if (!op_info[code].eval || (b->f->is_rounded && op_info[code].elems == FLOATS))
        return NULL;
    for (int i = 0; i < arity; i++)
        if (!ir_constant(args[i], &bits[i]))
            return NULL;
    return splat_like(b, args[0], elem, ir_evaluate(code, args[arity - 1]->type.elem, elem, bits));
}

static bool is_right_identity(OpCode code, Elem elem, Bits bits)
{
    switch (code) {
    case OP_ADD:
    case OP_MUL:
    case OP_MAX:
    case OP_MIN:
    case OP_AND:
    case OP_OR:
    case OP_XOR:
        return bits == ir_identity(code, elem);
    case OP_SUB:
    case OP_SHL:
    case OP_SHR:
        return bits == 0;
    case OP_DIV:
    case OP_DIV_RN:
    case OP_FLOORDIV:
    case OP_CEILDIV:
        return bits == ir_identity(OP_MUL, elem);
    default:
        return false;
    }
}

/* x op constant */
static Value *fold_right(Builder *b, OpCode code, Value *x, Value *constant)
{
    Elem elem = x->type.elem;
    Bits bits;
    if (!ir_constant(constant, &bits))
        return NULL;
    if (is_right_identity(code, elem, bits))
        return x;
    if (elem_is_float(elem))
        return NULL;
    if (code == OP_MOD && bits == 1)
        return splat_like(b, x, elem, 0);
    if (code == OP_OR)
        return bits == ir_identity(OP_AND, elem) ? constant : NULL;
    bool zero_absorbs = code == OP_MUL || code == OP_AND || code == OP_MULHI ||
                        code == OP_FLOORDIV || code == OP_CEILDIV || code == OP_MOD;
    return zero_absorbs && bits == 0 ? constant : NULL;
}

/* x op x */
static Value *fold_twins(Builder *b, OpCode code, Elem elem, Value *x)
{
    if (code == OP_MAX || code == OP_MIN || code == OP_AND || code == OP_OR)
        return x;
    bool decided = code == OP_SUB || code == OP_XOR || op_info[code].flags & COMPARES;
    if (!decided || elem_is_float(x->type.elem))
        return NULL;
    return splat_like(b, x, elem, code == OP_EQ || code == OP_LE);
}

static Value *fold_binary(Builder *b, OpCode code, Elem elem, Value *x, Value *y)
{
    Value *folded = x == y ? fold_twins(b, code, elem, x) : fold_right(b, code, x, y);
    return !folded && op_info[code].flags & COMMUTES ? fold_right(b, code, y, x) : folded;
}

static Value *fold_select(Builder *b, Value *condition, Value *then, Value *otherwise)
{
    Bits bits;
    Bits other_bits;
    if (ir_constant(condition, &bits))
        return bits ? then : otherwise;
    if (then == otherwise)
        return then;
    if (!ir_constant(then, &bits) || !ir_constant(otherwise, &other_bits))
        return NULL;
    if (bits == other_bits)
        return then;
    if (then->type.elem != ELEM_BOOL)
        return NULL;
    return bits ? condition : ir_unary(b, OP_NOT, condition);
}

/* Whether every value of `from` is one of `to`, with both floats or neither. */
static bool widens(Elem from, Elem to)
{
    if (elem_is_float(from) || elem_is_float(to))
        return elem_is_float(from) && elem_is_wide_float(to) && from != ELEM_F64;
    return elem_max(from) <= elem_max(to) && (int64_t)elem_min(from) >= (int64_t)elem_min(to);
}

static Value *fold_convert(Builder *b, Value *x, Elem elem)
{
    Op *inner = defined_by(x, OP_CONVERT);
    if (!inner || !widens(inner->args[0]->type.elem, x->type.elem))
        return NULL;
    /* An e5m2 infinity saturates on its way back. */
    bool loses_infinity = inner->args[0]->type.elem == ELEM_E5M2 && elem == ELEM_E5M2;
    return loses_infinity ? NULL : ir_convert(b, inner->args[0], elem);
}

Value *ir_fold(Builder *b, OpCode code, Elem elem, Value *const *args)
{
    Value *x = args[0];
    if ((code == OP_CONVERT || code == OP_BITCAST) && x->type.elem == elem)
        return x;
    Value *constant = fold_constants(b, code, elem, args);
    if (constant)
        return constant;
    Op *inner = defined_by(x, code);
    switch (code) {
    case OP_SELECT:
        return fold_select(b, x, args[1], args[2]);
    case OP_CONVERT:
        return fold_convert(b, x, elem);
    case OP_BITCAST:
        return inner ? ir_bitcast(b, inner->args[0], elem) : NULL;
    case OP_NEG:
    case OP_NOT:
        return inner ? inner->args[0] : NULL;
    default:
        return op_info[code].arity == 2 ? fold_binary(b, code, elem, x, args[1]) : NULL;
    }
}

Value *ir_elementwise(Builder *b, OpCode code, Elem elem, Value *const *args)
{
    Value *folded = ir_fold(b, code, elem, args);
    if (folded)
        return folded;
    Op *op = ir_op(b, code, args, op_info[code].arity, &(Type){elem, args[0]->type.shape}, 1);
    Bits bits;
    if (op_is(op, COMMUTES) && ir_constant(args[0], &bits)) {
        op->args[0] = args[1];
        op->args[1] = args[0];
    }
    return op->results[0];
}

Value *ir_unary(Builder *b, OpCode code, Value *x)
{
    return ir_elementwise(b, code, x->type.elem, (Value *[3]){x});
}

Value *ir_binary(Builder *b, OpCode code, Value *x, Value *y)
{
    Elem elem = op_info[code].flags & COMPARES ? ELEM_BOOL : x->type.elem;
    return ir_elementwise(b, code, elem, (Value *[3]){x, y});
}

Value *ir_with(Builder *b, OpCode code, Value *x, Bits constant)
{
    return ir_binary(b, code, x, ir_splat(b, x->type, constant));
}

Value *ir_ternary(Builder *b, OpCode code, Value *x, Value *y, Value *z)
{
    return ir_elementwise(b, code, z->type.elem, (Value *[3]){x, y, z});
}

Value *ir_convert(Builder *b, Value *x, Elem elem)
{
    return ir_elementwise(b, OP_CONVERT, elem, (Value *[3]){x});
}

Value *ir_bitcast(Builder *b, Value *x, Elem elem)
{
    return ir_elementwise(b, OP_BITCAST, elem, (Value *[3]){x});
}
