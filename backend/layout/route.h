/* A route says how the elements of a tile in one layout reach their places in another, if none has
 * to leave its warp. It serves any rearrangement that is known at compile time, since all that it
 * is told of one is a table: for each element of the result, which element of the source that is.
 *
 * For each register of the result, each lane reads one register of one lane. The lanes that read
 * the same register do so in one hop, which is a shuffle unless each of them reads its own. To turn
 * a row of 64 round by one in the layout R2:0@1 L32:0@2,
 *
 *     register 0  takes register 1 of its own lane      free
 *     register 1  takes register 0 of the next lane     one shuffle
 *
 * A register that takes several hops selects among them. If no lane is asked for two different
 * registers, the lanes that are read can do the selecting, and then one shuffle serves all hops. */
#ifndef BACKEND_ROUTE_H
#define BACKEND_ROUTE_H

#include "backend/layout/layout.h"
#include "backend/ptx/ptx.h"

/* The ways to move elements, the cheapest first. */
typedef enum { GRADE_NONE, GRADE_REGISTERS, GRADE_SHUFFLES, GRADE_SHARED } Grade;

/* In an index map: the result's element does not come from this source. */
enum { NO_ELEMENT = -1 };

typedef struct {
    int reg;                   /* of the source */
    uint32_t readers, senders; /* a bit for each lane that reads, and each that is read */
    bool crosses;              /* some lane reads another */
} Hop;

/* Where one register of the result comes from. A lane whose slot is dead is in no hop. */
typedef struct {
    int count;
    Hop *hops;
    bool senders_select;
    uint8_t lanes[WARP_SIZE]; /* that each lane reads */
} Path;

/* What is moved. Both tiles' elements are numbered in row-major order. */
typedef struct {
    const Layout *from, *to;
    Shape from_shape, to_shape;
    int elem_size;
    /* An axis of the source along which a run-time index moves on from the element that the index
     * map names, which is the first; or COPY. Every register along it is then a candidate. */
    int indexed_axis;
} Move;

typedef struct {
    Move move;
    Grade grade;
    const char *why;       /* no cheaper grade is enough; NULL for GRADE_REGISTERS */
    int shuffles, selects; /* of words, a thread */
    bool has_gaps;         /* the index map has NO_ELEMENT in it */
    bool senders_index; /* a lane has the same index as those that read it, and selects for them */
    Path *paths;        /* by register of the result, unless the grade is GRADE_SHARED */
} Route;

/* Whether each register of the result is one of the thread's own, the same in every lane. */
static inline bool only_renames(const Route *route)
{
    return route->grade == GRADE_REGISTERS && !route->selects && route->move.indexed_axis == COPY;
}

/* Why no index map can give the move a route, or NULL. */
const char *route_obstacle(const Move *move);
/* The cheapest way to make the move. A NULL `index_map` keeps the order of the elements. With
 * `amortized`, putting the source in shared memory costs next to nothing, as before a loop. */
const Route *find_route(Context *c, const Move *move, const int *index_map, bool amortized);

#endif
