/* Interval arithmetic on wrapping integers. Each rule works out the bounds that the result would
 * have if nothing wrapped; where those leave the type, only divisibility is kept, since wrapping
 * does not change low bits. */
#include "ir/analysis/ranges.h"

enum { ALL_ZEROS = 63 };

Range range_of_type(Elem elem)
{
    if (elem_is_float(elem) || elem_size(elem) == 8)
        return (Range){INT64_MIN, INT64_MAX, 0};
    return (Range){(int64_t)elem_min(elem), (int64_t)elem_max(elem), 0};
}

static Range any_multiple(Elem elem, int zeros)
{
    Range range = range_of_type(elem);
    range.zeros = elem_is_float(elem) ? 0 : MIN(MAX(zeros, 0), ALL_ZEROS);
    return range;
}

Range range_make(Elem elem, int64_t min, int64_t max, int zeros)
{
    Range whole = any_multiple(elem, zeros);
    if (min < whole.min || max > whole.max || !range_is_ordered(elem, (Range){min, max, 0}))
        return whole;
    uint64_t low_bits = ((uint64_t)1 << whole.zeros) - 1;
    max = MAX(min, (int64_t)((uint64_t)max & ~low_bits)); /* an empty range is never run */
    if ((uint64_t)max - (uint64_t)min >= (-(uint64_t)min & low_bits))
        min = (int64_t)(((uint64_t)min + low_bits) & ~low_bits);
    if (min == max)
        return (Range){min, max, min ? __builtin_ctzll((uint64_t)min) : ALL_ZEROS};
    return (Range){min, max, whole.zeros};
}

Range range_of_constant(Elem elem, Bits bits)
{
    return range_make(elem, (int64_t)bits, (int64_t)bits, bits ? __builtin_ctzll(bits) : ALL_ZEROS);
}

Range range_union(Range a, Range b)
{
    return (Range){MIN(a.min, b.min), MAX(a.max, b.max), MIN(a.zeros, b.zeros)};
}

static bool apply_overflows(OpCode code, int64_t x, int64_t y, int64_t *result)
{
    if (code == OP_ADD)
        return __builtin_add_overflow(x, y, result);
    if (code == OP_SUB)
        return __builtin_sub_overflow(x, y, result);
    if (code == OP_MUL)
        return __builtin_mul_overflow(x, y, result);
    *result = (int64_t)ir_evaluate(code, ELEM_I64, ELEM_I64, (Bits[]){(Bits)x, (Bits)y});
    return false;
}

/* For an op that is monotonic in each operand, whose extremes are therefore at the corners. */
static Range corners(OpCode code, Elem elem, Range x, Range y, int zeros)
{
    int64_t min = INT64_MAX;
    int64_t max = INT64_MIN;
    for (int corner = 0; corner < 4; corner++) {
        int64_t value;
        if (apply_overflows(code, corner & 1 ? x.max : x.min, corner & 2 ? y.max : y.min, &value))
            return any_multiple(elem, zeros);
        min = MIN(min, value);
        max = MAX(max, value);
    }
    return range_make(elem, min, max, zeros);
}

static Range negation(Elem elem, Range x)
{
    return corners(OP_SUB, elem, (Range){0}, x, x.zeros);
}

static Range quotient(OpCode code, Elem elem, Range x, Range y)
{
    if (y.min < 0) {
        Range either_sign = range_union(x, negation(elem, x));
        return range_make(elem, MIN(either_sign.min, 0), MAX(either_sign.max, 0), 0);
    }
    bool exact = y.min == y.max && y.zeros < ALL_ZEROS && y.min == (int64_t)1 << y.zeros;
    Range positive = {MAX(y.min, 1), MAX(y.max, 1), 0};
    Range result = corners(code, elem, x, positive, exact ? x.zeros - y.zeros : 0);
    return y.min ? result : range_union(result, range_of_constant(elem, 0));
}

static Range remainder_of(Elem elem, Range x, Range y)
{
    int64_t max = MAX(y.max, 1) - 1;
    return range_make(elem, MIN(y.min, -1) + 1, x.min >= 0 ? MIN(max, x.max) : max,
                      MIN(x.zeros, y.zeros));
}

static Range shifted_left(Elem elem, Range x, Range count)
{
    if (count.min < 0 || count.max >= ALL_ZEROS)
        return any_multiple(elem, x.zeros);
    Range factor = {(int64_t)1 << count.min, (int64_t)1 << count.max, 0};
    return corners(OP_MUL, elem, x, factor, x.zeros + (int)count.min);
}

static Range shifted_right(Elem elem, Range x, Range count)
{
    if (count.min < 0 || count.max > 64)
        count = (Range){MIN(MAX(count.min, 0), 64), 64, 0};
    if (!range_is_ordered(elem, x))
        return count.min ? range_make(elem, 0, INT64_MAX >> (count.min - 1), 0)
                         : range_of_type(elem);
    return corners(OP_SHR, elem, x, count, x.zeros - (int)count.max);
}

static Range bitwise(OpCode code, Elem elem, Range x, Range y)
{
    if (code == OP_AND) {
        int zeros = MAX(x.zeros, y.zeros);
        if (x.min < 0 && y.min < 0)
            return any_multiple(elem, zeros);
        return range_make(elem, 0, MIN(x.min < 0 ? y.max : x.max, y.min < 0 ? x.max : y.max),
                          zeros);
    }
    if (x.min < 0 || y.min < 0)
        return any_multiple(elem, MIN(x.zeros, y.zeros));
    int64_t ones = (int64_t)(UINT64_MAX >> __builtin_clzll((uint64_t)(x.max | y.max | 1)));
    return range_make(elem, code == OP_OR ? MAX(x.min, y.min) : 0, ones, MIN(x.zeros, y.zeros));
}

static Range truth(bool always, bool never)
{
    return range_make(ELEM_BOOL, always, !never, 0);
}

/* The ops for which a u64 past INT64_MAX is not the negative number that its range calls it. */
static Range ordered(OpCode code, Elem elem, Range x, Range y)
{
    bool apart = x.max < y.min || y.max < x.min;
    switch (code) {
    case OP_MIN:
    case OP_MAX:
        return corners(code, elem, x, y, MIN(x.zeros, y.zeros));
    case OP_ABS:
        if (x.min == range_of_type(elem).min && x.min < 0)
            return any_multiple(elem, x.zeros);
        return range_make(elem, MAX(0, MAX(x.min, -x.max)), MAX(x.max, -x.min), x.zeros);
    case OP_FLOORDIV:
    case OP_CEILDIV:
        return quotient(code, elem, x, y);
    case OP_EQ:
        return truth(false, apart);
    case OP_NE:
        return truth(apart, false);
    case OP_LT:
        return truth(y.min > x.max, x.min >= y.max);
    case OP_LE:
        return truth(y.min >= x.max, x.min > y.max);
    default:
        return range_of_type(elem);
    }
}

Range range_evaluate(OpCode code, Elem operand, Elem result, const Range *args)
{
    if (elem_is_float(operand) || elem_is_float(result))
        return range_of_type(result);
    Range x = args[0];
    Range y = args[op_info[code].arity - 1];
    if (code == OP_SELECT)
        return x.min == x.max ? args[x.min ? 1 : 2] : range_union(args[1], y);
    if (x.min == x.max && y.min == y.max)
        return range_of_constant(
            result, ir_evaluate(code, operand, result, (Bits[]){(Bits)x.min, (Bits)y.min}));
    switch (code) {
    case OP_ADD:
    case OP_SUB:
        return corners(code, result, x, y, MIN(x.zeros, y.zeros));
    case OP_MUL:
        return corners(code, result, x, y, x.zeros + y.zeros);
    case OP_NEG:
        return negation(result, x);
    case OP_MOD:
        return range_is_ordered(operand, y) ? remainder_of(result, x, y) : range_of_type(result);
    case OP_SHL:
        return shifted_left(result, x, y);
    case OP_SHR:
        return shifted_right(result, x, y);
    case OP_AND:
    case OP_OR:
    case OP_XOR:
        return bitwise(code, result, x, y);
    case OP_NOT:
        return result == ELEM_BOOL ? truth(false, false) : range_make(result, ~x.max, ~x.min, 0);
    case OP_CONVERT:
    case OP_BITCAST:
        return result == ELEM_BOOL ? truth(x.min > 0 || x.max < 0, false)
                                   : range_make(result, x.min, x.max, x.zeros);
    default:
        return range_is_ordered(operand, x) && range_is_ordered(operand, y)
                   ? ordered(code, result, x, y)
                   : range_of_type(result);
    }
}
