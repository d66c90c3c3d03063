/* Makes a layout for a tile that has none to inherit. */
#ifndef BACKEND_SPREAD_H
#define BACKEND_SPREAD_H

#include "backend/layout/layout.h"
#include "backend/target/target.h"

typedef struct {
    const Tuning *tuning;
    Shape shape;
    int warps, blocks;
    int axis;                 /* that is contiguous in memory */
    int width;                /* elements in a vector along it */
    int used;                 /* if not 0, elements along it from here on cost nothing */
    bool adjoins;             /* rows are short, and neighbours share lines of the cache */
    int elem_size, narrowest; /* of the widest and narrowest elements in that memory */
    unsigned reduced;         /* bit a: elements along axis a are combined, or broadcast from one */
    int periods[MAX_RANK];    /* if not 0, elements so far apart should be in one thread */
    unsigned gathered;        /* bit a: a warp should hold one stretch of axis a */
    const Op *sort;           /* that takes the tile, or NULL */
    int taps, tap_axis;       /* so many loads share rows, if a thread's are consecutive there */
    bool streams;             /* nothing is reduced, scanned or rearranged */
    bool across;              /* lanes should lie across the vectors, not along them */
    bool one_row;             /* a thread should hold elements of one row only */
    int max_registers;        /* a thread; with more, the layout is rolled */
    int unrolled;             /* the most registers in one iteration of a rolled layout */
} Spread;

/* Vectors side by side across lanes, so that accesses coalesce. */
const Layout *spread_vectors(Context *c, const Spread *spread);

/* Roughly the instructions that a thread would run. Sets the elements that it would hold. */
int64_t spread_cost(const Spread *spread, int *slots);

/* How warps share a matrix product's accumulator; the rest hold copies. */
typedef struct {
    int rows, columns, batches;
} WarpGrid;

/* The tensor cores' pieces on the last two axes: 16 rows of 4 runs. An accumulator's runs are of 2
 * elements. A left operand's are of one word, and its `columns` is 1. Unlike other layouts, this
 * has digits on axes of extent 1. */
const Layout *spread_fragments(Context *c, Shape shape, int run, WarpGrid grid, int warps);
/* A 16-bit right operand of rank 2, for warps that each multiply their own columns. */
const Layout *spread_right_fragments(Context *c, Shape shape, int warps);
/* The first of the lanes' digits, if they are 4 along one axis and 8 along another; else NULL. */
const Digit *fragment_lanes(const Layout *layout);
/* Whether the lanes are 8 rows of 4 short runs, as in an accumulator or some of its columns. */
bool has_fragment_lanes(const Layout *layout, int rank);
/* How many pieces of an accumulator a warp holds side by side, be it transposed or not; 0 for any
 * other layout. */
int fragment_pieces(const Layout *layout, int rank);

#endif
