/* Thread-private shared memory: a rolled layout's elements, packed. A slot is one vector, and
 * neighbouring threads have neighbouring slots. No thread reads another's, so none needs a barrier.
 * In local memory, the hardware interleaves the threads' slots. */
#include "backend/lower/lower.h"

#define PRIVATE_SLOTS "private_slots"

void declare_local_slots(Lowering *l)
{
    if (l->plan->local_bytes)
        ptx_line(l->p, format_string(l->c, ".local .align 16 .b8 " PRIVATE_SLOTS "[%d];",
                                     round_up(l->plan->local_bytes, VECTOR_BYTES)));
}

static Operand slot_address(Lowering *l, const Value *value, const Slot *slot, int reg)
{
    const Placement *at = place(l->plan, value);
    int size = stored_size(l->plan, value), width = private_width(l->plan, value);
    bool is_local = l->plan->config.is_local;
    int threads = is_local ? 1 : l->role.warps * WARP_SIZE;
    int bytes = threads * size * layout_size(at->layout, LEVEL_REG);
    Operand address = is_local
                          ? PURE_PTX(l->p, B64, "mov.b64", named(PRIVATE_SLOTS))
                          : ptx_mad(l->p, l->role.thread, imm((int64_t)size * width), l->shared);
    EACH_DIGIT(digit, at->layout)
        if (digit->level == LEVEL_LOOP) {
            address = ptx_mad(l->p, slot->at[digit->axis].iteration, imm(bytes), address);
            bytes *= digit->size;
        }
    return ptx_address(l->p, address, at->buffer->offset + round_down(reg, width) * threads * size);
}

/* Whether any of a slot's vector is in bounds. */
static Operand is_copied_to(Lowering *l, const Op *load, Slot slot)
{
    if (!load->access.vectors.may_be_cut)
        return access_inside(l, load, &slot);
    Coord *along = &slot.at[load->access.run_axis];
    along->offset = round_down(along->offset, load->access.vectors.width);
    if (access_starts_inside(l->plan, load, access_unit_axis(l->plan, load)))
        return access_inside(l, load, &slot);
    Cover cover = cover_of(l, load, &slot, truth(true));
    return cover_has_any(l, &cover, cover.first, load->access.vectors.width);
}

void read_private(Lowering *l, const Value *value, const Slot *slot, int reg)
{
    Ptx *p = l->p;
    int size = stored_size(l->plan, value), width = private_width(l->plan, value);
    const Op *load = defined_by(value, OP_LOAD);
    Operand present = truth(true), pad = {0};
    if (load && is_copied(l->plan, load))
        present = is_copied_to(l, load, *slot);
    if (!is_value(present, true))
        pad = access_pad(l, load);

    bool absent = is_value(present, false);
    Operand vector = absent ? pad : new_vector(p, size, width, pad);
    ptx_append(p, present, l->plan->config.is_local ? "ld.local" : "ld.shared",
               vector_suffix(size, width), OPERANDS(vector, slot_address(l, value, slot, reg)));
    for (int i = 0; i < width; i++)
        remember_element(l, value, round_down(reg, width) + i,
                         absent ? pad : vector_element(p, value->type.elem, size, vector, i));
}

void write_private(Lowering *l, const Value *value, const Chunk *chunk, const Operand *elements)
{
    int size = stored_size(l->plan, value), width = private_width(l->plan, value);
    for (int reg = 0; reg < layout_size(layout_of(l, value), LEVEL_REG); reg += width)
        ptx_append(l->p, truth(true), l->plan->config.is_local ? "st.local" : "st.shared",
                   vector_suffix(size, width),
                   OPERANDS(slot_address(l, value, &chunk->origin, reg),
                            pack_vector(l->p, size, elements + reg, width)));
}

/* Where `present` is false, it writes zeros and reads nothing. */
void copy_async(Lowering *l, Operand guard, Operand to, Operand from, int bytes, Operand present)
{
    Operand read =
        is_value(present, true) ? (Operand){0} : ptx_select(l->p, present, imm(bytes), imm(0));
    PTX_IF(l->p, guard,
           bytes == VECTOR_BYTES ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global", to,
           from, imm(bytes), read);
}

static void copy_tested(Lowering *l, const Op *load, const Slot *slot, Operand to)
{
    int size = elem_size(access_elem(l->plan, load)), width = load->access.vectors.width;
    Cover cover = cover_of(l, load, slot, truth(true));
    copy_async(l, cover_has_all(l, &cover, cover.first, width), to,
               cover_address(l, &cover, cover.first), width * size, truth(true));
    Branch cut = ptx_if(l->p, cover_is_cut(l, &cover, cover.first, width));
    Operand vector = new_vector(l->p, size, width, imm(0));
    piece_vector(l, &cover, cover.first, width, vector);
    ptx_append(l->p, truth(true), "st.shared", vector_suffix(size, width), OPERANDS(to, vector));
    ptx_end_if(l->p, &cut);
}

/* Vectors out of bounds are not written: read_private() makes their padding. */
static void copy_chunk(Lowering *l, const Op *load, const Chunk *chunk)
{
    const Value *tile = load->results[0];
    int width = chunk->edge ? 1 : private_width(l->plan, tile);
    Operand edge[MAX_EDGE_SLOTS];
    for (int reg = 0; reg < chunk->count; reg += width) {
        Slot slot = chunk_slot(l, chunk, reg);
        if (chunk->edge)
            load_vector(l, load, &slot, &edge[reg]);
        else if (load->access.vectors.may_be_cut)
            copy_tested(l, load, &slot, slot_address(l, tile, &slot, reg));
        else
            copy_async(l, access_inside(l, load, &slot), slot_address(l, tile, &slot, reg),
                       access_address(l, load, &slot), width * elem_size(tile->type.elem),
                       truth(true));
    }
    if (chunk->edge)
        define(l, tile, chunk, edge);
}

/* A short loop is unrolled, which puts its addresses in the instructions. */
void copy_to_private(Lowering *l, const Op *load)
{
    enum { MAX_UNROLLED = 16 };
    Walk w = walk(l, load->results[0]);
    int iterations = layout_size(w.outer.layout, LEVEL_LOOP);
    w.guide = NULL;
    EACH_DIGIT(digit, w.outer.layout)
        if (digit->level == LEVEL_LOOP && digit->size == iterations && iterations <= MAX_UNROLLED) {
            for (int iteration = 0; iteration <= iterations; iteration++) {
                Chunk chunk = iteration < iterations ? iteration_of(&w.outer, digit, iteration)
                                                     : edge_of(&w.outer);
                copy_chunk(l, load, &chunk);
            }
            return;
        }
    while (walk_next(l, &w))
        copy_chunk(l, load, &w.chunk);
}
