/* The coordinates of a shifted row: see Peel in layout.h. For a row of 21 in a tile of 32, in
 * vectors and spans of 4, whose first aligned element is 3:
 *
 *     0 1 2 | 3..6 7..10 11..14 15..18 | 19..22 | 23..26 27..30 | 31
 *     edge    vectors inside             edge     padding         edge */
#include "backend/lower/lower.h"

static Shift shift_of(Lowering *l, const Peel *peel)
{
    Ptx *p = l->p;
    const Op *dominant = peel->dominant;
    const Value *tile = access_tile(dominant);
    int axis = access_contiguous_axis(l->plan, dominant);
    Slot row = chunk_of(l, layout_of(l, tile), tile->type.shape).origin;
    row.at[axis] = first_slot.at[axis];
    Operand address = ptx_resize(p, address_base(access_address(l, dominant, &row)), B32);
    /* The shift sets the order of sums, which must not change if the array moves by 16 bytes. */
    if (peel->span > peel->width) {
        Operand start = ptx_resize(p, array_word(l, dominant, RECIPE_POINTER, 0, B64), B32);
        address = ptx_sub(p, address, ptx_and(p, start, imm(-VECTOR_BYTES)));
    }
    Operand elements = ptx_div(p, address, imm(elem_size(tile->type.elem)));

    Shift s = {.last = tile->type.shape.dims[axis] - peel->span};
    s.shift = ptx_and(p, ptx_sub(p, imm(0), elements), imm(peel->span - 1));
    Operand limit = access_limit(l, dominant, access_unit_axis(l->plan, dominant));
    Operand whole = ptx_and(p, ptx_sub(p, limit, s.shift), imm(-peel->width));
    s.end = ptx_add(p, s.shift, ptx_min(p, whole, imm(s.last)));
    return s;
}

const Shift *cached_shift(Lowering *l, const Peel *peel)
{
    if (l->shifted != peel || !ptx_scope_is_open(l->p, l->shift_scope)) {
        l->shift = shift_of(l, peel);
        l->shifted = peel;
        l->shift_scope = l->p->scope;
    }
    return &l->shift;
}

Operand peel_inside(Lowering *l, Coord coord)
{
    const Op *dominant = coord.peel->dominant;
    const Shift *s = cached_shift(l, coord.peel);
    int start = round_down(coord.offset, coord.peel->width);
    int64_t last = ptx_most(l->p, coord.base) + start + coord.peel->width - 1;
    if (last < s->last && is_before_limit(l, dominant, access_unit_axis(l->plan, dominant), last))
        return truth(true);
    return ptx_less(l->p, imm(start), ptx_sub(l->p, s->end, coord.base));
}

Coord shifted_coord(Lowering *l, Coord coord, const Peel *peel)
{
    Ptx *p = l->p;
    const Shift *s = cached_shift(l, peel);
    Operand start = ptx_add(p, coord.base, imm(round_down(coord.offset, peel->width)));
    int64_t most = ptx_most(p, coord.base) + peel->span - 1;
    coord.base = ptx_add(p, coord.base, s->shift);
    if (most < INT32_MAX)
        ptx_set_most(p, coord.base, (int)most);
    coord.multiple = 1;
    coord.peel = peel;
    Operand regular = ptx_and(p, ptx_less(p, start, imm(s->last)),
                              ptx_unequal(p, start, ptx_sub(p, s->end, s->shift)));
    coord.live = ptx_or(p, peel_inside(l, coord), regular);
    return coord;
}

/* The first `span` edge elements are the head and the end of the tile; the next are the vector
 * across the end of the array's row, if there is one. */
Coord edge_coord(Lowering *l, const Layout *layout, int slot)
{
    Ptx *p = l->p;
    const Shift *s = cached_shift(l, layout->peel);
    int threads = 0, span = layout->peel->span;
    Operand index = thread_index(l, layout, 1U << layout->peel_axis,
                                 THREAD_LEVELS | 1 << LEVEL_BLOCK, &threads);
    index = ptx_add(p, index, imm(slot * threads));
    Operand wraps = ptx_less(p, index, imm(span));
    Operand wrapped =
        ptx_select(p, ptx_less(p, index, s->shift), index, ptx_add(p, index, imm(s->last)));
    Operand across = ptx_and(p, ptx_less(p, index, imm(span + layout->peel->width)),
                             ptx_within(p, ptx_sub(p, s->end, s->shift), imm(s->last)));
    Operand position =
        ptx_select(p, wraps, wrapped, ptx_add(p, ptx_add(p, s->end, index), imm(-span)));
    return (Coord){position, 0, 1, ptx_or(p, wraps, across), imm(0), NULL, slot + 1};
}
