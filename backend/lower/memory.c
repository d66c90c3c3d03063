/* Loads and stores, in the widest vectors that the layout and the facts allow. */
#include "backend/lower/lower.h"

int vector_width(const Lowering *l, const Op *op, const Layout *layout, const Slot *slot)
{
    int axis = access_contiguous_axis(l->plan, op);
    if (axis < 0 || slot->at[axis].edge)
        return 1;
    const Peel *peel = slot->at[axis].peel;
    if (peel)
        return access_follows(l->plan, op, peel) ? peel->width : 1;
    return MIN(access_width(l->plan, op), layout_run(layout, axis));
}

/* Whether the mask may differ within a vector. A shifted one is not aligned in the tile. */
static bool mask_cuts(const Op *op, const Slot *slot, int width)
{
    int axis = op->access.run_axis;
    return width > 1 && (slot->at[axis].peel ? !is_constant_along(op->args[ARG_MASK], axis)
                                             : op->access.mask_run < width);
}

Operand access_pad(Lowering *l, const Op *load)
{
    const Value *pad = load->args[ARG_VALUE];
    return pad ? scalar(l, pad) : constant_element(access_elem(l->plan, load), 0);
}

static bool is_in_cluster(const Lowering *l, const Op *op)
{
    return exchange_of(l->plan, op) && exchange_of(l->plan, op)->place == IN_CLUSTER;
}

/* A producer holds no tiles, and loads an index at each use. Those loads are pure, so that they
 * merge and leave loops. */
static Operand read_vector(Lowering *l, const Op *op, const Slot *slot, int width, Operand active,
                           Operand pad)
{
    Ptx *p = l->p;
    Elem elem = access_elem(l->plan, op);
    int size = elem_size(elem);
    /* ptxas moves a non-coherent load across the wait for earlier launches, in either direction. */
    bool is_coherent = !access_is_stable(l->plan, op) || l->plan->facts->link & LINK_FOLLOWS;
    const char *mnemonic = is_in_cluster(l, op) ? "ld.shared::cluster"
                           : is_coherent        ? "ld.global"
                                                : "ld.global.nc";
    if (l->role.is_producer && elem != ELEM_BOOL)
        return ptx_read(p, mnemonic, vector_suffix(size, 1), access_address(l, op, slot),
                        ptx_resize(p, pad, size == 8 ? B64 : B32), active);
    Operand vector = new_vector(p, size, width, is_value(active, true) ? (Operand){0} : pad);
    ptx_append(p, active, mnemonic, vector_suffix(size, width),
               OPERANDS(vector, access_address(l, op, slot)));
    return vector;
}

int load_vector(Lowering *l, const Op *op, Slot *slot, Operand *elements)
{
    Ptx *p = l->p;
    const Value *tile = op->results[0], *mask = op->args[ARG_MASK];
    Elem elem = tile->type.elem;
    int size = elem_size(elem), axis = access_contiguous_axis(l->plan, op);
    int width = vector_width(l, op, layout_of(l, tile), slot);
    if (width > 1)
        slot->at[axis].offset = round_down(slot->at[axis].offset, width);

    /* What is in bounds may be read, so a mask that varies within the vector can come after. */
    bool masks_after = mask_cuts(op, slot, width);
    Operand active = (masks_after ? access_inside : access_active)(l, op, slot),
            pad = access_pad(l, op);
    if (is_value(active, false)) {
        for (int i = 0; i < width; i++)
            elements[i] = pad;
        return width;
    }
    Operand vector = read_vector(l, op, slot, width, active, pad);
    for (int i = 0; i < width; i++)
        elements[i] = vector_element(p, elem, size, vector, i);
    if (masks_after) {
        Operand wanted[VECTOR_BYTES];
        emit_run(l, mask, *slot, axis, width, wanted);
        for (int i = 0; i < width; i++)
            elements[i] = select_element(p, elem, wanted[i], elements[i], pad);
    }
    return width;
}

/* The stores of a scatter may collide, which PTX calls a race unless they are relaxed. */
static const char *store_mnemonic(const Op *op)
{
    for (int axis = 0; axis < op->access.rank; axis++)
        if (AXIS_ARG(op, axis, AXIS_INDEX))
            return "st.relaxed.gpu.global";
    return "st.global";
}

static void store_vector(Lowering *l, const Op *op, Operand guard, Operand address,
                         const Operand *elements, int count)
{
    int size = elem_size(access_elem(l->plan, op));
    ptx_append(l->p, guard, is_in_cluster(l, op) ? "st.shared" : store_mnemonic(op),
               vector_suffix(size, count),
               OPERANDS(address, pack_vector(l->p, size, elements, count)));
}

/* A vector that the mask cuts is stored an element at a time. */
static void store_masked(Lowering *l, const Op *op, const Slot *slot, Operand inside,
                         const Operand *elements, int width)
{
    Ptx *p = l->p;
    int size = elem_size(access_elem(l->plan, op));
    Operand wanted[VECTOR_BYTES], all = truth(true), address = access_address(l, op, slot);
    emit_run(l, op->args[ARG_MASK], *slot, access_contiguous_axis(l->plan, op), width, wanted);
    for (int i = 0; i < width; i++)
        all = ptx_and(p, all, wanted[i]);
    store_vector(l, op, ptx_and(p, inside, all), address, elements, width);
    Branch cut = ptx_if(p, ptx_and(p, inside, ptx_not(p, all)));
    for (int i = 0; i < width; i++, address.offset += size)
        store_vector(l, op, wanted[i], address, &elements[i], 1);
    ptx_end_if(p, &cut);
}

static void store_slot(Lowering *l, const Op *op, const Slot *slot, int width, Operand owner)
{
    const Value *tile = op->args[ARG_VALUE];
    int axis = access_contiguous_axis(l->plan, op);
    bool masks_each = mask_cuts(op, slot, width);
    Operand active =
        ptx_and(l->p, owner, (masks_each ? access_inside : access_active)(l, op, slot));
    if (is_value(active, false))
        return;
    Operand elements[VECTOR_BYTES];
    emit_run(l, tile, *slot, axis, width, elements);
    if (masks_each)
        store_masked(l, op, slot, active, elements, width);
    else
        store_vector(l, op, active, access_address(l, op, slot), elements, width);
}

void lower_store(Lowering *l, const Op *op)
{
    const Value *tile = op->args[ARG_VALUE];
    if (op->access.from_fragments) {
        store_fragments(l, op);
        return;
    }
    int axis = access_contiguous_axis(l->plan, op);
    Operand owner = is_owner(l, layout_of(l, tile));
    for (Walk w = walk(l, tile); walk_next(l, &w);)
        for (int reg = 0; reg < w.chunk.count; reg++) {
            Slot slot = chunk_slot(l, &w.chunk, reg);
            int width = vector_width(l, op, w.chunk.layout, &slot);
            if (width == 1 || slot.at[axis].offset % width == 0)
                store_slot(l, op, &slot, width, owner);
        }
}
