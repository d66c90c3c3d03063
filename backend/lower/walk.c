/* The loops of a rolled layout, round a sink's body.
 *
 * If the sink's operand comes from a load into private shared memory, that load guides the
 * innermost loop, which becomes two. The first runs while the vector is in bounds, and so needs no
 * test or select. The second takes the padding, where all of a vector's elements are one constant
 * and the work on them merges. */
#include "backend/lower/lower.h"

Walk walk_axes(Lowering *l, const Chunk *outer, unsigned axes, const Value *tile)
{
    const Op *guide = tile && is_distributed(l->plan, tile) ? place(l->plan, tile)->guide : NULL;
    return (Walk){.outer = *outer, .axes = axes, .guide = guide};
}

Walk walk(Lowering *l, const Value *tile)
{
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    return walk_axes(l, &chunk, ALL_AXES, tile);
}

static bool walks_loop(const Walk *w, const Digit *digit)
{
    return digit->level == LEVEL_LOOP && w->axes >> digit->axis & 1;
}

static Operand guide_inside(Lowering *l, const Walk *w, const Chunk *chunk)
{
    Slot slot = chunk_slot(l, chunk, 0);
    return access_inside(l, w->guide, &slot);
}

static void open_loops(Lowering *l, Walk *w)
{
    Ptx *p = l->p;
    const Layout *layout = w->outer.layout;
    const Digit *innermost = NULL;
    w->chunk = w->outer;
    if (layout->peel)
        cached_shift(l, layout->peel);
    EACH_DIGIT(digit, layout)
        innermost = !innermost && walks_loop(w, digit) ? digit : innermost;

    for (int i = layout->count - 1; i >= 0; i--) {
        const Digit *digit = &layout->digits[i];
        if (!walks_loop(w, digit))
            continue;
        Operand enters =
            digit == innermost && w->guide ? guide_inside(l, w, &w->chunk) : truth(true);
        Coord *origin = &w->chunk.origin.at[digit->axis];
        origin->iteration = ptx_variable(p, imm(0));
        origin->base = ptx_variable(p, origin->base);
        if (digit == innermost && w->guide) {
            w->guided = digit;
            w->branch = ptx_if(p, enters);
        }
        w->loops[digit->axis] = ptx_repeat(p);
    }
    if (w->guided)
        ptx_assume(p, guide_inside(l, w, &w->chunk), true);
}

static void close_loop(Lowering *l, Walk *w, const Digit *digit, bool while_inside)
{
    Ptx *p = l->p;
    Chunk next = w->chunk;
    Coord *from = &w->chunk.origin.at[digit->axis], *to = &next.origin.at[digit->axis];
    to->iteration = ptx_add(p, from->iteration, imm(1));
    to->base = ptx_add(p, from->base, imm(digit->stride));
    Operand again = ptx_less(p, to->iteration, imm(digit->size));
    if (while_inside)
        again = ptx_and(p, again, guide_inside(l, w, &next));
    ptx_move(p, from->iteration, to->iteration);
    ptx_move(p, from->base, to->base);
    ptx_while(p, &w->loops[digit->axis], again);
    if (digit == w->guided)
        ptx_end_if(p, &w->branch);
}

static void turn_to_padding(Lowering *l, Walk *w)
{
    Ptx *p = l->p;
    close_loop(l, w, w->guided, true);
    Operand done = ptx_variable(p, w->chunk.origin.at[w->guided->axis].iteration);
    w->branch = ptx_if(p, ptx_less(p, done, imm(w->guided->size)));
    w->loops[w->guided->axis] = ptx_repeat(p);
    /* Most rows have an iteration or two of padding, which costs less than entering an unrolled
     * loop. */
    ptx_line(p, ".pragma \"nounroll\";");
    ptx_assume(p, guide_inside(l, w, &w->chunk), false);
}

bool walk_next(Lowering *l, Walk *w)
{
    enum { START, INSIDE, REST, EDGE };
    const Layout *layout = w->outer.layout;
    switch (w->step) {
    case START:
        open_loops(l, w);
        w->step = w->guided ? INSIDE : REST;
        return true;
    case INSIDE:
        turn_to_padding(l, w);
        w->step = REST;
        return true;
    case REST:
        EACH_DIGIT(digit, layout)
            if (walks_loop(w, digit))
                close_loop(l, w, digit, false);
        w->step = EDGE;
        w->chunk = edge_of(&w->outer);
        return layout->peel && w->axes >> layout->peel_axis & 1;
    default:
        return false;
    }
}
