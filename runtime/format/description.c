/* What the writer and the reader of descriptions share. A numbering may only grow at its end, and
 * then FORMAT_VERSION must rise. */
#include "runtime/format/description.h"

#include "support/format.h"

static const int ops[] = {
    OP_CONST, OP_SCALAR, OP_SYMBOL,   OP_NUM_SMS,   OP_ADD,      OP_SUB,     OP_MUL,
    OP_MAX,   OP_MIN,    OP_NEG,      OP_ABS,       OP_FLOORDIV, OP_CEILDIV, OP_MOD,
    OP_MULHI, OP_SHL,    OP_SHR,      OP_AND,       OP_OR,       OP_XOR,     OP_NOT,
    OP_EQ,    OP_NE,     OP_LT,       OP_LE,        OP_SELECT,   OP_CONVERT, OP_BITCAST,
    OP_FMA,   OP_DIV,    OP_DIV_RN,   OP_SQRT,      OP_SQRT_RN,  OP_RSQRT,   OP_FLOOR,
    OP_CEIL,  OP_ROUND,  OP_EXP,      OP_EXP2,      OP_LOG,      OP_LOG2,    OP_LOG1P,
    OP_SIN,   OP_COS,    OP_TANH,     OP_TANH_FAST, OP_ERF,      OP_SIGMOID, OP_POW,
    OP_BID,   OP_IPOW,   OP_POPCOUNT, OP_CLZ,       OP_FMAX,     OP_FMIN,    OP_COPYSIGN,
    OP_TRUNC, OP_FMOD,   OP_EXPM1,    OP_SINH,      OP_COSH,     OP_TAN,     OP_ASIN,
    OP_ACOS,  OP_ATAN2,  OP_ERFINV,   OP_LGAMMA,
};
static const int param_kinds[] = {PARAM_SCALAR, PARAM_IN, PARAM_OUT, PARAM_INOUT};
static const int static_kinds[] = {STATIC_TYPE, STATIC_INT, STATIC_FLOAT, STATIC_BOOL};
static const int recipes[] = {RECIPE_POINTER,    RECIPE_STRIDE,    RECIPE_SCALAR,
                              RECIPE_SYMBOL,     RECIPE_NUM_SMS,   RECIPE_STATUS,
                              RECIPE_TENSOR_MAP, RECIPE_WORKSPACE, RECIPE_COUNTERS,
                              RECIPE_RECIPROCAL, RECIPE_JUMP,      RECIPE_EDGE_MAP};

const Numbering recipe_numbers = {recipes, COUNT_OF(recipes)};
const Numbering op_numbers = {ops, COUNT_OF(ops)};
const Numbering param_kind_numbers = {param_kinds, COUNT_OF(param_kinds)};
const Numbering static_kind_numbers = {static_kinds, COUNT_OF(static_kinds)};

int number_of(Numbering numbering, int value)
{
    for (int i = 0; i < numbering.count; i++)
        if (numbering.values[i] == value)
            return i;
    return -1;
}

/* FNV-1a */
uint32_t description_checksum(const uint8_t *bytes, size_t size)
{
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * 16777619U;
    return hash;
}

noreturn void refuse_module(Context *c, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    format_list(c->message, sizeof c->message, format, args);
    va_end(args);
    c->message_length = strlen(c->message);
    unwind(c, FAILURE_SOURCE);
}
