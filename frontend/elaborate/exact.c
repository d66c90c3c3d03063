/* Literals and static numbers are exact until they meet a type: integers from -2^63 to 2^64 - 1,
 * and doubles. They compute as Python's do, but that division by zero is as at run time. */
#include "frontend/elaborate/elaborator.h"

#include <inttypes.h>
#include <math.h>

static Item checked(Elaborator *e, const Node *at, Exact integer, bool overflow)
{
    if (overflow || integer < INT64_MIN || integer > (Exact)UINT64_MAX)
        reject(e, at,
               "this overflows the range of static integers, -2^63 to 2^64 - 1; to wrap around, "
               "give an operand a type with `as`");
    return integer_item(integer);
}

static double to_double(const Item *number)
{
    return number->kind == ITEM_FLOAT ? number->real : (double)number->integer;
}

Item exact_unary(Elaborator *e, const Node *at, OpCode code, const Item *x)
{
    bool negate = code == OP_NEG;
    if (x->kind == ITEM_FLOAT)
        return float_item(code == OP_ABS ? fabs(x->real) : negate ? -x->real : x->real);
    negate |= code == OP_ABS && x->integer < 0;
    return checked(e, at, code == OP_NOT ? ~x->integer : negate ? -x->integer : x->integer, false);
}

static Exact floor_divide(Exact x, Exact y)
{
    return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

/* A negative count is read as unsigned, so it shifts every bit out. */
static Item shift(Elaborator *e, const Node *at, OpCode code, Exact x, Exact count)
{
    if (code == OP_SHR)
        return integer_item(count < 0 || count > 64 ? -(x < 0) : x >> count);
    if (x == 0 || count < 0)
        return integer_item(0);
    return checked(e, at, count > 63 ? 0 : x * ((Exact)1 << count), count > 63);
}

static Item on_integers(Elaborator *e, const Node *at, OpCode code, Exact x, Exact y)
{
    Exact magnitude = y < 0 ? -y : y, limit = (Exact)1 << 65;
    switch (code) {
    case OP_ADD:
        return checked(e, at, x + y, false);
    case OP_SUB:
        return checked(e, at, x - y, false);
    case OP_MUL:
        if (y != 0 && (x < 0 ? -x : x) > limit / magnitude)
            return checked(e, at, 0, true);
        return checked(e, at, x * y, false);
    case OP_FLOORDIV:
        return checked(e, at, floor_divide(x, y), false);
    case OP_CEILDIV:
        return checked(e, at, -floor_divide(-x, y), false);
    case OP_MOD:
        return checked(e, at, y == 0 ? 0 : x - floor_divide(x, y) * y, false);
    case OP_AND:
        return checked(e, at, x & y, false);
    case OP_OR:
        return checked(e, at, x | y, false);
    case OP_XOR:
        return checked(e, at, x ^ y, false);
    case OP_MAX:
        return integer_item(MAX(x, y));
    case OP_MIN:
        return integer_item(MIN(x, y));
    default:
        return shift(e, at, code, x, y);
    }
}

static double on_doubles(OpCode code, double x, double y)
{
    bool below = x < y || (x == y && signbit(x));
    switch (code) {
    case OP_ADD:
        return x + y;
    case OP_SUB:
        return x - y;
    case OP_MUL:
        return x * y;
    case OP_DIV:
        return x / y;
    case OP_MOD:
        return floored_remainder(x, y);
    case OP_POW:
        return pow(x, y);
    default:
        return isnan(x) || isnan(y) ? NAN : below == (code == OP_MIN) ? x : y;
    }
}

/* A long double holds both a double and a 64-bit integer. */
static bool compare(OpCode code, const Item *left, const Item *right)
{
    long double x = left->kind == ITEM_FLOAT ? left->real : (long double)left->integer;
    long double y = right->kind == ITEM_FLOAT ? right->real : (long double)right->integer;
    return code == OP_EQ ? x == y : code == OP_NE ? x != y : code == OP_LT ? x < y : x <= y;
}

Item exact_binary(Elaborator *e, const Node *at, OpCode code, const Item *x, const Item *y)
{
    if (op_info[code].flags & COMPARES)
        return bool_item(compare(code, x, y));
    if (x->kind == ITEM_INTEGER && y->kind == ITEM_INTEGER && code != OP_DIV)
        return on_integers(e, at, code, x->integer, y->integer);
    double result = on_doubles(code, to_double(x), to_double(y));
    return float_item(isnan(result) ? NAN : result);
}

const char *exact_text(Elaborator *e, const Item *number)
{
    if (number->kind == ITEM_FLOAT)
        return float_text(e->c, number->real);
    bool negative = number->integer < 0;
    return format_string(e->c, "%s%" PRIu64, negative ? "-" : "",
                         (uint64_t)(negative ? -number->integer : number->integer));
}

Item exact_from_bits(Elem elem, Bits bits)
{
    if (elem_is_float(elem))
        return float_item(elem_to_double(elem, bits));
    return integer_item(elem_is_signed(elem) ? (Exact)(int64_t)bits : (Exact)bits);
}

bool exact_fits(const Item *number, Elem elem, Bits *bits)
{
    enum { E5M2_INFINITY = 0x7C, E5M2_SIGN = 0x80 };
    double real = to_double(number);
    if (elem == ELEM_E5M2 && isinf(real)) /* which a conversion would saturate */
        *bits = E5M2_INFINITY | (real < 0 ? E5M2_SIGN : 0);
    else if (number->kind == ITEM_FLOAT)
        *bits = elem_from_double(elem, real);
    else
        *bits =
            elem_convert(number->integer < 0 ? ELEM_I64 : ELEM_U64, elem, (Bits)number->integer);
    Item held = exact_from_bits(elem, *bits);
    if (isnan(real))
        return held.kind == ITEM_FLOAT && isnan(held.real);
    return compare(OP_EQ, number, &held) && !signbit(real) == !signbit(to_double(&held));
}
