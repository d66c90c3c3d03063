/* Accesses to 4-bit elements that are not known to come in whole bytes. The other half of a byte
 * may be another thread's or another block's, so a store swaps in the aligned word round it until
 * nobody else has changed that word. */
#include "backend/lower/lower.h"

/* The address of the element's byte, and the bit of that at which it starts. */
static Operand byte_of(Lowering *l, const Op *op, const Slot *slot, Operand *shift)
{
    Ptx *p = l->p;
    Operand relative = access_address(l, op, slot);
    Operand offset = ptx_add(p, address_base(relative), imm(relative.offset));
    *shift = ptx_mul(p, ptx_and(p, ptx_resize(p, offset, B32), imm(1)), imm(4));
    return ptx_add(p, array_word(l, op, RECIPE_POINTER, 0, B64),
                   PURE_PTX(p, B64, "shr.s64", ptx_in_reg(p, offset), imm(1)));
}

Operand load_half_byte(Lowering *l, const Op *op, const Slot *slot, Operand active)
{
    Ptx *p = l->p;
    Operand shift, address = ptx_address(p, byte_of(l, op, slot, &shift), 0);
    Operand byte = read_vector(l, op, address, 1, active);
    Operand half = PURE_PTX(p, B32, "shr.u32", byte, shift);
    return ptx_select(p, active, half, access_pad(l, op));
}

void store_half_byte(Lowering *l, const Op *op, const Slot *slot, Operand active, Operand x)
{
    Ptx *p = l->p;
    Operand shift, byte = byte_of(l, op, slot, &shift);
    Operand address = ptx_address(p, ptx_and(p, byte, imm64(~3)), 0);
    shift = ptx_mad(p, ptx_and(p, ptx_resize(p, byte, B32), imm(3)), imm(8), shift);
    Operand field = PURE_PTX(p, B32, "shl.b32", imm(0xf), shift);
    x = PURE_PTX(p, B32, "shl.b32", to_bottom(p, ELEM_U4, x), shift);

    Operand old = ptx_reg(p, B32);
    Branch taken = ptx_if(p, active);
    PTX(p, "ld.relaxed.gpu.global.b32", old, address);
    Branch retry = ptx_repeat(p);
    Operand expected = ptx_variable(p, old);
    PTX(p, "atom.relaxed.gpu.global.cas.b32", old, address, expected,
        merge_bits(p, field, x, expected));
    ptx_while(p, &retry, ptx_unequal(p, old, expected));
    ptx_end_if(p, &taken);
}
