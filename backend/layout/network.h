/* How a sorting network lies over the threads that hold a tile: see lower/sort.c. */
#ifndef BACKEND_NETWORK_H
#define BACKEND_NETWORK_H

#include "backend/layout/layout.h"

/* All are powers of two, along the sorted axis. */
typedef struct {
    int registers, lanes, warps;      /* that hold the operand */
    int kept_registers, kept_threads; /* that hold the result */
} Network;

/* The compare-and-exchange steps of the stages that merge different threads' runs, by how far
 * apart the partners are; and those before, in which a thread sorts its own. */
typedef struct {
    int in_threads, in_warps, in_block;
    int first;
} NetworkSteps;

/* For a result of `kept` elements. */
Network make_network(int registers, int lanes, int warps, int kept);
Network network_of(const Op *sort, const Layout *layout);
NetworkSteps count_steps(Network network);
/* Roughly, a thread's instructions: for one line, and for all that it has in a layout. */
int network_cost(Network network);
int sort_cost(const Op *sort, const Layout *layout);
/* The layout of a sort's result; NULL if no network can lie over its operand's. */
const Layout *layout_sorted(Context *c, const Op *sort, const Layout *layout);

#endif
