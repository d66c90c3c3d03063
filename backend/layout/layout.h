/* A layout says which thread holds which element of a tile. It is a list of mixed-radix digits,
 * each tying a level of the hardware to an axis: a level's index is split over its digits, first
 * fastest, and each adds `value * stride` to its axis. A bf16[5120] row over 4 warps in 16-byte
 * vectors is
 *
 *     R8:0@1 R5:0@1024 L32:0@8 W4:0@256
 *
 * so register 9 of lane 2 in warp 1 holds element 1 + 1024 + 2 * 8 + 256. An axis's digits nest
 * from stride 1 and cover its extent; a slot past the extent is dead. A digit on no axis makes
 * copies. An axis of extent 1 has no digits, and at most one digit an axis is a loop. */
#ifndef BACKEND_LAYOUT_H
#define BACKEND_LAYOUT_H

#include "ir/ir.h"

typedef enum { LEVEL_REG, LEVEL_LOOP, LEVEL_LANE, LEVEL_WARP, LEVEL_BLOCK, LEVEL_COUNT } Level;

enum { COPY = -1, MAX_DIGITS = 48, MAX_EDGE_SLOTS = 4 };

typedef struct {
    Level level;
    int axis, size, stride;
} Digit;

/* A row that starts anywhere, read in aligned vectors. Every position along the axis moves up by a
 * run-time shift, to the first address of `dominant`'s row that is aligned to `span` elements. The
 * vector across the end of the array's row is then irregular, as are those of the tile's last span,
 * and they are dead. Their elements and the head that the shift skipped lie one to a thread in
 * `edge_slots` extra registers. A thread has one row. */
typedef struct {
    const Op *dominant;
    int width; /* of a vector, in elements */
    int span;  /* one or more vectors */
    int edge_slots;
} Peel;

typedef struct {
    int count;
    Digit digits[MAX_DIGITS]; /* by level */
    const Peel *peel;         /* or NULL */
    int peel_axis;
} Layout;

#define EACH_DIGIT(digit, layout) \
    for (const Digit *digit = (layout)->digits; digit < (layout)->digits + (layout)->count; digit++)

void layout_add(Layout *layout, Level level, int axis, int size, int stride);
/* The canonical form of a draft: equal layouts have equal digits. */
const Layout *layout_finish(Context *c, const Layout *draft);
bool layout_equal(const Layout *a, const Layout *b);
const char *layout_string(Context *c, const Layout *layout);

/* The product of the sizes of a level's digits: all of them, or those on one axis. */
int layout_size(const Layout *layout, Level level);
int layout_span(const Layout *layout, Level level, int axis);
/* The elements that it has room for, without their copies. */
int layout_slots(const Layout *layout);
/* The digit of an axis that has this stride, or NULL. */
const Digit *layout_digit_at(const Layout *layout, int axis, int stride);
/* Positions along the axis that are a multiple of this apart are in one thread. */
int layout_period(const Layout *layout, int axis);
/* The words that a thread's elements fill when they are packed. */
int layout_words(const Layout *layout, Elem elem);
bool layout_is_rolled(const Layout *layout);
/* Whether the blocks of a cluster hold different elements. */
bool layout_is_split(const Layout *layout);
/* Whether it is in one block's registers, and is not peeled. */
bool layout_is_plain(const Layout *layout);
/* Whether two threads of a block hold the same elements. */
bool layout_has_copies(const Layout *layout);
/* The axis along which neighbouring lanes lie, or COPY. */
int layout_lane_axis(const Layout *layout);
/* The largest power of two such that a thread holds whole aligned runs of that length. */
int layout_run(const Layout *layout, int axis);
/* From a register to what it adds to the thread's position on each axis, and back. */
void layout_offsets(const Layout *layout, int reg, int offsets[MAX_RANK]);
int layout_register(const Layout *layout, const int offsets[MAX_RANK]);

/* Axis a becomes to[a]. With COPY it goes, as in a reduction's result or a broadcast's operand. */
const Layout *layout_map(Context *c, const Layout *layout, const int to[MAX_RANK]);
const Layout *layout_drop(Context *c, const Layout *layout, int axis);
const Layout *layout_drop_units(Context *c, const Layout *layout, Shape shape);
/* The same threads at the same positions, with as many registers as cover another extent. */
const Layout *layout_resize(Context *c, const Layout *layout, int axis, int extent);
/* The layout of every `step`th element along an axis, if those in between are in the same thread;
 * else NULL. layout_interleave() undoes it. */
const Layout *layout_thin(Context *c, const Layout *layout, int axis, int step);
const Layout *layout_interleave(Context *c, const Layout *layout, int axis, int step);
/* The layout in which a reshaped tile needs no element moved, or NULL. */
const Layout *layout_reshape(Context *c, const Layout *layout, Shape from, Shape to);
/* If the shapes differ only in axes of extent 1, where each axis of `from` goes; COPY for those. */
bool match_axes(Shape from, Shape to, int map[MAX_RANK]);

#endif
