/* The instructions of a `ptx`, for one element. Each becomes a pure instruction with a register of
 * its own, so the ops of several results share them, and what none needs is not printed. */
#include "ir/inline_ptx.h"
#include "backend/lower/lower.h"

#include <string.h>

static PtxType type_with(int bits)
{
    return bits == 1 ? PRED : bits == 16 ? B16 : bits == 64 ? B64 : B32;
}

static Operand constant_of(PtxType type, Bits bits)
{
    if (type == B16)
        return (Operand){.kind = OPERAND_IMM, .type = B16, .value = (uint16_t)bits};
    return type == PRED ? truth(bits) : type == B64 ? imm64((int64_t)bits) : imm((int64_t)bits);
}

/* A narrow element is extended to 16 bits, with its sign if it is a signed integer. */
static Operand hand_in(Lowering *l, const Value *value, const Slot *slot)
{
    Elem elem = value->type.elem;
    PtxType type = type_with(register_bits(elem));
    Operand x = emit(l, value, slot);
    if (type != B16)
        return ptx_resize(l->p, x, type);
    Elem bits = elem_is_integer(elem)  ? elem
                : elem_is_packed(elem) ? ELEM_U4
                : elem_size(elem) == 1 ? ELEM_U8
                                       : ELEM_U16;
    return PURE_PTX(l->p, B16, "cvt.u16.u32",
                    lower_convert(l->p, bits, ELEM_I32, ptx_in_reg(l->p, x)));
}

static void run_step(Lowering *l, const PtxStep *step, Operand *regs)
{
    Ptx *p = l->p;
    Operand sources[MAX_PTX_OPERANDS] = {0};
    bool is_approximate = strstr(step->mnemonic, ".approx") || strstr(step->mnemonic, ".full");
    for (int i = step->result_count; i < step->count; i++) {
        PtxOperand source = step->operands[i];
        Operand x = source.reg == NO_REGISTER ? constant_of(type_with(source.bits), source.constant)
                                              : regs[source.reg];
        if (l->options->reproducible && is_approximate)
            x = hide_constant(p, OP_DIV, x);
        sources[i - step->result_count] = source.bits ? ptx_in_reg(p, x) : imm(x.value & 0xff);
    }
    PtxType type = type_with(step->operands[0].bits);
    Operand results = ptx_compute(p, type, step->result_count, step->mnemonic, "",
                                  step->packs ? OPERANDS(ptx_list(p, sources, 2)) : sources);
    Operand guard = step->guard == NO_REGISTER ? truth(true) : regs[step->guard];
    guard = step->negated ? ptx_not(p, guard) : guard;
    for (int i = 0; i < step->result_count; i++) {
        int reg = step->operands[i].reg;
        if (reg != NO_REGISTER)
            regs[reg] = ptx_select(p, guard, word_of(results, i),
                                   regs[reg].kind ? regs[reg] : constant_of(type, 0));
    }
}

Operand lower_inline_ptx(Lowering *l, const Op *op, const Slot *slot)
{
    if (op->is_emulated)
        return emit(l, op->args[0], slot);
    const InlinePtx *ptx = op->ptx;
    Operand *regs = NEW_ARRAY(l->c, Operand, ptx->register_count);
    for (int i = 0; i < op->arg_count; i++)
        regs[ptx->result_count + i] = hand_in(l, op->args[i], slot);
    for (int i = 0; i < ptx->steps.count; i++)
        run_step(l, &ptx->steps.items[i], regs);
    l->ptx_version = MAX(l->ptx_version, ptx->version);
    Operand x = regs[op->result];
    return x.type == B16 ? PURE_PTX(l->p, B32, "cvt.u32.u16", x) : x;
}
