/* `assert` and `print`. */
#include "backend/lower/lower.h"

/* The record is in host memory, where only the site's arrival says that the rest has arrived. */
static void record_failure(Lowering *l, int site, Operand member)
{
    Ptx *p = l->p;
    const Packing *packing = &l->plan->packing;
    Operand record = parameter(l, (Recipe){.kind = RECIPE_STATUS}, B64), claimed = ptx_reg(p, B32);
    PTX(p, "atom.relaxed.gpu.global.cas.b32", claimed,
        ptx_address(p, record, offsetof(AssertRecord, claimed)), imm(0), imm(1));
    Branch first = ptx_if(p, ptx_equal(p, claimed, imm(0)));
    for (int axis = 0; axis < 3; axis++) {
        Operand block = block_index(l, axis);
        if (axis == packing->axis)
            block = ptx_add(p, ptx_mul(p, block, imm(packing->count)), member);
        PTX(p, "st.volatile.global.b32",
            ptx_address(p, record, (int)offsetof(AssertRecord, block) + 4 * axis),
            ptx_in_reg(p, block));
    }
    ptx_do(p, "fence.acq_rel.sys");
    PTX(p, "st.volatile.global.b32", ptx_address(p, record, offsetof(AssertRecord, site)),
        ptx_in_reg(p, imm(site + 1)));
    ptx_end_if(p, &first);
}

/* Where blocks are packed, `member` is the position of one that fails along the first axis. */
void lower_assert(Lowering *l, const Op *op)
{
    Ptx *p = l->p;
    const Value *condition = op->args[0];
    Operand failed = ptx_variable(p, truth(false));
    bool is_packed = l->plan->packing.count > 1;
    Operand member = is_packed ? ptx_variable(p, imm(0)) : imm(0);
    for (Walk w = walk(l, condition); walk_next(l, &w);) {
        Operand any = failed, first = member;
        for (int reg = 0; reg < w.chunk.count; reg++) {
            Slot slot = chunk_slot(l, &w.chunk, reg);
            Operand fails = ptx_not(p, emit(l, condition, &slot));
            fails = ptx_and(p, slot_live(l, &slot, w.chunk.shape.rank), fails);
            if (is_packed)
                first = ptx_select(p, any, first, coord_position(l, slot.at[0]));
            any = ptx_or(p, any, fails);
        }
        if (is_packed)
            ptx_move(p, member, first);
        ptx_move(p, failed, any);
    }
    Branch reports =
        ptx_if(p, ptx_and(p, ptx_variable(p, failed), is_owner(l, layout_of(l, condition))));
    record_failure(l, l->asserts.count, is_packed ? ptx_variable(p, member) : member);
    ptx_end_if(p, &reports);
    PUSH(l->c, l->asserts, (AssertSite){op->loc.source->name, op->text, loc_line(op->loc)});
}

/* Declares "[%lld, %lld, %lld] label[%lld]: %g\n", and returns its name. */
static const char *declare_format(Lowering *l, const Op *op, int rank)
{
    Text format = {.c = l->c};
    text_put(&format, "[%lld, %lld, %lld] ");
    for (const char *at = op->text; *at; at++)
        text_put_bytes(&format, *at == '%' ? "%%" : at, *at == '%' ? 2 : 1);
    for (int axis = 0; axis < rank; axis++)
        text_printf(&format, "%s%%lld%s", axis ? ", " : "[", axis == rank - 1 ? "]" : "");
    for (int i = 0; i < op->arg_count; i++) {
        Elem elem = op->args[i]->type.elem;
        text_printf(&format, "%s %s", i ? "" : ":",
                    elem == ELEM_F32   ? "%g"
                    : elem == ELEM_F64 ? "%.17g"
                    : elem == ELEM_U64 ? "%llu"
                                       : "%lld");
    }
    text_put(&format, "\n");

    const char *name = format_string(l->c, "%s_format%d", l->name, l->print_count++);
    text_printf(&l->globals, ".global .align 1 .b8 %s[%zu] = {", name, format.length + 1);
    for (size_t i = 0; i < format.length; i++)
        text_printf(&l->globals, "%d, ", (unsigned char)format.data[i]);
    text_put(&l->globals, "0};\n");
    return name;
}

static void call_vprintf(Ptx *p, Operand format, Operand values)
{
    ptx_line(p, "{");
    ptx_line(p, ".param .b64 format;");
    ptx_line(p, ".param .b64 values;");
    ptx_line(p, ".param .b32 status;");
    PTX(p, "st.param.b64", named("[format]"), format);
    PTX(p, "st.param.b64", named("[values]"), values);
    ptx_do(p, "call (status), vprintf, (format, values)");
    ptx_line(p, "}");
}

static void print_slot(Lowering *l, const Op *op, const Slot *slot, int rank, Operand format,
                       Operand buffer)
{
    Ptx *p = l->p;
    for (int i = 0; i < 3 + rank + op->arg_count; i++) {
        const Value *value = i < 3 + rank ? NULL : op->args[i - 3 - rank];
        Operand x = i < 3   ? block_index(l, i)
                    : value ? emit(l, value, slot)
                            : coord_position(l, slot->at[i - 3]);
        x = ptx_in_reg(p, x);
        Elem elem = value ? value->type.elem : ELEM_I32;
        if (elem != ELEM_F64)
            x = lower_convert(p, elem, elem == ELEM_F32 ? ELEM_F64 : ELEM_I64, x);
        PTX(p, "st.local.b64", ptx_address(p, buffer, 8 * i), x);
    }
    call_vprintf(p, format, PURE_PTX(p, B64, "cvta.local.u64", buffer));
}

void lower_print(Lowering *l, const Op *op)
{
    Ptx *p = l->p;
    Shape shape = op->arg_count ? op->args[0]->type.shape : (Shape){0};
    const Layout *layout = op->arg_count ? layout_of(l, op->args[0]) : l->plan->everywhere;
    const char *name = declare_format(l, op, shape.rank),
               *values = format_string(l->c, "%s_values", name);
    ptx_line(p, format_string(l->c, ".local .align 8 .b8 %s[%d];", values,
                              8 * (3 + shape.rank + op->arg_count)));
    Operand format = PURE_PTX(p, B64, "cvta.global.u64", PURE_PTX(p, B64, "mov.b64", named(name)));
    Operand buffer = PURE_PTX(p, B64, "mov.b64", named(values));

    Chunk whole = chunk_of(l, layout, shape);
    for (Walk w = walk_axes(l, &whole, ALL_AXES, NULL); walk_next(l, &w);)
        for (int reg = 0; reg < w.chunk.count; reg++) {
            Slot slot = chunk_slot(l, &w.chunk, reg);
            Branch prints =
                ptx_if(p, ptx_and(p, is_owner(l, layout), slot_live(l, &slot, shape.rank)));
            print_slot(l, op, &slot, shape.rank, format, buffer);
            ptx_end_if(p, &prints);
        }
}
