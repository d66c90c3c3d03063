/* f32 arithmetic on one element: an instruction, an expansion from functions.c, or a call of one.
 * Every add and multiply names its rounding, which keeps ptxas from fusing them. */
#include "backend/lower/lower.h"

#include <string.h>

static const char *const instructions[OP_COUNT] = {
    [OP_ADD] = "add.rn.f32",
    [OP_SUB] = "sub.rn.f32",
    [OP_MUL] = "mul.rn.f32",
    [OP_FMA] = "fma.rn.f32",
    [OP_MAX] = "max.NaN.f32",
    [OP_MIN] = "min.NaN.f32",
    [OP_FMAX] = "max.f32",
    [OP_FMIN] = "min.f32",
    [OP_COPYSIGN] = "copysign.f32",
    [OP_NEG] = "neg.f32",
    [OP_ABS] = "abs.f32",
    [OP_EQ] = "setp.eq.f32",
    [OP_NE] = "setp.neu.f32",
    [OP_LT] = "setp.lt.f32",
    [OP_LE] = "setp.le.f32",
    [OP_DIV] = "div.full.f32",
    [OP_DIV_RN] = "div.rn.f32",
    [OP_SQRT] = "sqrt.approx.f32",
    [OP_SQRT_RN] = "sqrt.rn.f32",
    [OP_RSQRT] = "rsqrt.approx.f32",
    [OP_FLOOR] = "cvt.rmi.f32.f32",
    [OP_CEIL] = "cvt.rpi.f32.f32",
    [OP_ROUND] = "cvt.rni.f32.f32",
    [OP_TRUNC] = "cvt.rzi.f32.f32",
    [OP_EXP2] = "ex2.approx.ftz.f32",
    [OP_LOG2] = "lg2.approx.f32",
    [OP_TANH_FAST] = "tanh.approx.f32",
};

Operand lower_math(Ptx *p, OpCode code, const Operand *args)
{
    if (expansions[code])
        return expansions[code](p, args);
    CHECK(p->c, instructions[code]);
    Operand operands[4] = {0};
    for (int i = 0; i < op_info[code].arity; i++)
        operands[code == OP_COPYSIGN ? !i : i] = args[i]; /* PTX takes the sign first */
    return ptx_compute(p, op_info[code].flags & COMPARES ? PRED : B32, 1, instructions[code], "",
                       operands);
}

/* Writes the .func in front of the entry, and returns its name. */
static const char *define_subroutine(Lowering *l, OpCode code)
{
    static const char *const params[] = {"%x", "%y"};
    const char *name = format_string(l->c, "%s_%s", l->name, op_info[code].name);
    Ptx *p = ptx_new(l->c, l->p->loc, l->p->features);
    Operand args[COUNT_OF(params)];
    text_printf(&l->globals, ".func (.reg .b32 %%result) %s(", name);
    for (int i = 0; i < MIN(op_info[code].arity, COUNT_OF(params)); i++) {
        text_printf(&l->globals, "%s.reg .b32 %s", i ? ", " : "", params[i]);
        args[i] = PURE_PTX(p, B32, "mov.b32", named(params[i]));
    }
    PTX(p, "mov.b32", named("%result"), lower_math(p, code, args));
    ptx_do(p, "ret");
    text_put(&l->globals, ")\n{\n");
    ptx_print(p, &l->globals);
    text_put(&l->globals, "}\n");
    return name;
}

Operand call_math(Lowering *l, OpCode code, const Operand *args)
{
    if (!l->subroutines[code])
        l->subroutines[code] = define_subroutine(l, code);
    return ptx_call(l->p, l->subroutines[code], args, op_info[code].arity);
}

/* Whether a float is made from a parameter, or from what memory or a loop gave. One that is made
 * from an integer may not be: ptxas knows a counter's values once it has unrolled the loop. */
static bool is_unforeseeable(const Ptx *p, Operand x, int *budget)
{
    if (x.kind != OPERAND_REG)
        return x.kind == OPERAND_SYMBOL;
    const Instruction *made = p->registers.items[x.id].definition;
    if (!made)
        return true;
    if (--*budget < 0 || strcmp(made->mnemonic, "cvt.rn.f32") == 0 ||
        strcmp(made->mnemonic, "cvt.rz.f32") == 0)
        return false;
    if (strcmp(made->mnemonic, "selp") == 0)
        return is_unforeseeable(p, made->operands[1], budget) &&
               is_unforeseeable(p, made->operands[2], budget);
    for (int i = 1; i < made->count; i++)
        if (is_unforeseeable(p, made->operands[i], budget))
            return true;
    return false;
}

/* ptxas folds an approximate instruction more exactly than the hardware runs it, and which operands
 * it finds constant differs between entries. A launch has one dimension, so the factor is 1. */
Operand hide_constant(Ptx *p, OpCode code, Operand x)
{
    enum { MAX_SEARCH = 64 };
    bool is_approximate = expansions[code] || code == OP_DIV ||
                          (instructions[code] && strstr(instructions[code], ".approx"));
    if (!is_approximate || is_unforeseeable(p, x, &(int){MAX_SEARCH}))
        return x;
    return ptx_mul(p, x, PURE_PTX(p, B32, "mov.u32", named("%nctaid.y")));
}
