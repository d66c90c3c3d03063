/* Every range rule and every folding identity, against the evaluators on random operands. */
#include "ir/analysis/ranges.h"
#include "ir/builder.h"
#include "tests/unit/unit.h"

enum { TRIALS = 12000, SAMPLES = 3 };

/* Most are near 0, a power of two or an end of the type. */
static Bits random_element(Elem elem)
{
    Bits near = random_bits() % 7 - 3;
    Bits power = (Bits)1 << random_bits() % 64;
    Bits options[] = {near,
                      near,
                      random_bits() % 70,
                      power + near,
                      near - power,
                      near * power,
                      random_bits() % power,
                      elem_max(elem) + near,
                      elem_is_float(elem) ? elem_from_double(elem, (double)(int64_t)near) : power};
    Bits bits = options[random_bits() % COUNT_OF(options)];
    return elem == ELEM_BOOL ? bits & 1 : elem_wrap(elem, bits);
}

static bool holds(Range range, Bits bits)
{
    return range.min <= (int64_t)bits && (int64_t)bits <= range.max &&
           (bits & (((Bits)1 << range.zeros) - 1)) == 0;
}

static bool takes(OpCode code, Elem elem)
{
    bool wide = elem_info[elem].wide == elem;
    switch (op_info[code].elems) {
    case ANY:
        return elem != ELEM_TF32 && (code != OP_BITCAST || elem != ELEM_BOOL);
    case NUMERIC:
        return wide;
    case FLOATS:
        return wide && elem_is_float(elem);
    default:
        return (wide && !elem_is_float(elem)) ||
               (op_info[code].elems == LOGICAL && elem == ELEM_BOOL);
    }
}

static Elem random_result(OpCode code, Elem operand)
{
    if (code != OP_CONVERT && code != OP_BITCAST)
        return op_info[code].flags & COMPARES ? ELEM_BOOL : operand;
    for (;;) {
        Elem elem = (Elem)(random_bits() % ELEM_COUNT);
        if (code == OP_CONVERT || (takes(code, elem) && elem_bits(elem) == elem_bits(operand)))
            return elem;
    }
}

static Elem type_of_arg(OpCode code, Elem operand, int index)
{
    return code == OP_SELECT && index == 0 ? ELEM_BOOL : operand;
}

static void try_range(OpCode code, Elem operand)
{
    Elem result = random_result(code, operand);
    Bits samples[3][SAMPLES];
    Range ranges[3];
    for (int i = 0; i < 3; i++) {
        Elem elem = type_of_arg(code, operand, i);
        int distinct = 1 + (int)(random_bits() % SAMPLES);
        for (int k = 0; k < SAMPLES; k++) {
            samples[i][k] = k < distinct ? random_element(elem) : samples[i][0];
            Range one = range_of_constant(elem, samples[i][k]);
            ranges[i] = k ? range_union(ranges[i], one) : one;
        }
    }
    Range range = range_evaluate(code, operand, result, ranges);
    Range whole = range_of_type(result);
    assert_true(range.min >= whole.min && range.max <= whole.max);
    for (int k = 0; k < SAMPLES * SAMPLES; k++) {
        Bits args[] = {samples[0][k / SAMPLES], samples[1][k % SAMPLES], samples[2][k % SAMPLES]};
        if (!holds(range, ir_evaluate(code, operand, result, args)))
            fail_msg("%s on %s, of %lld and %lld", op_info[code].name, elem_info[operand].name,
                     (long long)args[0], (long long)args[1]);
    }
}

TEST(ranges_hold_every_result)
{
    for (OpCode code = 0; code < OP_COUNT; code++)
        for (Elem elem = ELEM_BOOL; op_info[code].eval && elem < ELEM_F32; elem++)
            for (int trial = 0; takes(code, elem) && trial < TRIALS; trial++)
                try_range(code, elem);
}

static Bits value_of(const Value *value, const Bits *leaves)
{
    const Op *op = value->op;
    if (op->code == OP_CONST || op->code == OP_SCALAR)
        return op->code == OP_CONST ? op->bits : leaves[op->index];
    Bits args[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        args[i] = value_of(op->args[i], leaves);
    return ir_evaluate(op->code, op->args[op->arg_count - 1]->type.elem, value->type.elem, args);
}

static bool is_nan(Elem elem, Bits bits)
{
    return ir_evaluate(
        OP_NE, ELEM_F32, ELEM_BOOL,
        (Bits[]){elem_convert(elem, ELEM_F32, bits), elem_convert(elem, ELEM_F32, bits)});
}

/* Operands are constants, unknowns, one unknown twice, or the same op once more. */
static void try_fold(Builder *b, OpCode code, Elem operand)
{
    Elem result = random_result(code, operand);
    Bits leaves[3];
    Bits bits[3] = {0};
    Value *args[3] = {0};
    for (int i = 0; i < op_info[code].arity; i++) {
        Elem elem = type_of_arg(code, operand, i);
        Elem inner = op_info[code].arity == 1 ? random_result(code, elem) : elem;
        leaves[i] = random_element(inner == ELEM_TF32 ? (inner = ELEM_F32) : inner);
        args[i] =
            random_bits() % 2 ? ir_const(b, inner, leaves[i]) : ir_leaf(b, OP_SCALAR, inner, i);
        if (op_info[code].arity == 1)
            args[i] = ir_elementwise(b, code, elem, args);
        if (i && args[i - 1]->type.elem == elem && random_bits() % 4 == 0)
            args[i] = args[i - 1];
        bits[i] = value_of(args[i], leaves);
    }
    Bits expected = ir_evaluate(code, operand, result, bits);
    Value *folded = ir_elementwise(b, code, result, args);
    Bits actual = value_of(folded, leaves);
    assert_int_equal(folded->type.elem, result);
    if (actual != expected && !(is_nan(result, actual) && is_nan(result, expected)))
        fail_msg("%s on %s, of %llx and %llx", op_info[code].name, elem_info[operand].name,
                 (unsigned long long)bits[0], (unsigned long long)bits[1]);
}

TEST(folding_changes_no_result)
{
    static Context c;
    for (OpCode code = 0; code < OP_COUNT; code++) {
        for (Elem elem = ELEM_BOOL; op_info[code].eval && elem < ELEM_COUNT; elem++) {
            Function *f = ir_function(&c, NULL, (Loc){0});
            for (int trial = 0; takes(code, elem) && trial < TRIALS / 8; trial++)
                try_fold(&(Builder){.f = f, .block = f->body}, code, elem);
            arena_release(&c.arena);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_hold_every_result),
        cmocka_unit_test(folding_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
