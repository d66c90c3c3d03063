/* Accesses in an accumulator's layout. There a 16-bit row is 4 bytes a lane, which wastes half of
 * every sector. So each warp turns a patch of fragments round in a buffer of its own, and meets
 * memory with its lanes along the rows. No other warp is involved, so there is no barrier. If the
 * product's operands were swapped, the fragments' rows are the tile's columns, and stmatrix and
 * ldmatrix transpose them. Elements of other sizes are only stored, and go to the buffer in pairs,
 * as all do where there is no stmatrix. A bulk add leaves the patch in the buffer, whose swizzle is
 * TMA's, and hands it over as one box. */
#include "backend/lower/lower.h"

#include <string.h>

/* The side of a matrix, and of the four that one instruction moves. */
enum { MATRIX = 8, SIDE = 16 };

typedef struct {
    const Op *op;
    Chunk chunk;
    int size;        /* of an element */
    int down, along; /* the tile's axes along which the fragments' rows and columns are counted */
    int length;      /* along the second; it has SIDE along the first */
    bool is_transposed;
    int columns; /* as the array has it */
    int steps;   /* the vectors that each lane takes */
    int corner[MAX_RANK];
    int offset; /* in the warp's buffer */
} Patch;

static Patch patch_of(Lowering *l, const Op *op)
{
    const Layout *layout = layout_of(l, access_tile(op));
    int n = op->access.shape.rank - 1, along = layout_lane_axis(layout);
    int size = elem_size(access_elem(l->plan, op));
    int length = patch_length(l->plan, op);
    return (Patch){.op = op,
                   .chunk = chunk_of(l, layout, op->access.shape),
                   .size = size,
                   .down = along == n ? n - 1 : n,
                   .along = along,
                   .length = length,
                   .is_transposed = along != n,
                   .columns = along == n ? length : SIDE,
                   .steps = SIDE * length / op->access.vectors.width / WARP_SIZE};
}

/* Moves the patch to a register, and tells whether one starts there. */
static bool starts_patch(Patch *patch, int reg)
{
    layout_offsets(patch->chunk.layout, reg, patch->corner);
    return patch->corner[patch->along] % patch->length == 0 &&
           patch->corner[patch->down] % SIDE == 0;
}

static void meet(Lowering *l)
{
    PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
}

static int warp_bytes(const Lowering *l)
{
    return l->plan->epilogue->size / l->plan->warps;
}

static Operand warp_buffer(Lowering *l)
{
    return ptx_mad(l->p, l->role.warp, imm(warp_bytes(l)), l->shared);
}

/* Only the lane that started them has any to wait for. */
void await_bulk_adds(Lowering *l)
{
    if (!l->plan->has_bulk_adds)
        return;
    PTX(l->p, "cp.async.bulk.wait_group.read", imm(0));
    meet(l);
}

/* Of the row `row + down`. The swizzle keeps any 8 rows in different banks. */
static Operand buffer_address(Lowering *l, const Patch *patch, Operand row, int down,
                              Operand column)
{
    Ptx *p = l->p;
    int row_bytes = patch->columns * patch->size, vectors = row_bytes / VECTOR_BYTES;
    Operand phase = ptx_div(p, ptx_add(p, row, imm(down % MATRIX)), imm(MATRIX / vectors));
    phase = ptx_mul(p, ptx_rem(p, phase, imm(vectors)), imm(VECTOR_BYTES));
    Operand bytes = ptx_xor(p, ptx_mul(p, column, imm(patch->size)), phase);
    return ptx_address(p, ptx_add(p, ptx_mad(p, row, imm(row_bytes), warp_buffer(l)), bytes),
                       l->plan->epilogue->offset + patch->offset + down * row_bytes);
}

/* Where a lane points for the four matrices that lie so far along the patch. */
static Operand matrix_address(Lowering *l, const Patch *patch, int at)
{
    Ptx *p = l->p;
    Operand lane = l->role.lane, half = ptx_div(p, lane, imm(SIDE));
    if (!patch->is_transposed)
        return buffer_address(l, patch, ptx_rem(p, lane, imm(SIDE)), 0,
                              ptx_mad(p, half, imm(MATRIX), imm(at)));
    Operand row = ptx_mad(p, half, imm(MATRIX), ptx_rem(p, lane, imm(MATRIX)));
    return buffer_address(l, patch, row, at, ptx_and(p, lane, imm(MATRIX)));
}

/* A lane's coordinate, `own` past its warp's and `offset` past the patch's, in runs of `width`. */
static Coord turned_coord(Lowering *l, const Patch *patch, int axis, Operand own, int most,
                          int offset, int width)
{
    const Chunk *chunk = &patch->chunk;
    Operand base = ptx_add(l->p, thread_position(l, chunk->layout, axis, 1 << LEVEL_WARP), own);
    int warp_reach = chunk->reach[axis] - (axis == patch->along ? 6 : 7);
    return coord_at(l, base, patch->corner[axis] + offset, width, warp_reach + most,
                    chunk->shape.dims[axis]);
}

/* Finds who has a lane's row, which is `row + down` of so many. In a matrix of fragments, four
 * lanes have a row and each has two columns. */
static void find_holder(Lowering *l, const Patch *patch, Operand row, int down, int rows,
                        Holder *holder)
{
    Ptx *p = l->p;
    int m = patch->chunk.shape.rank - 2, in_lanes = patch->is_transposed ? 6 : 7;
    int offsets[MAX_RANK];
    row = ptx_add(p, row, imm(patch->corner[m] + down));
    holder->lane = ptx_and(p, row, imm(in_lanes));
    holder->lane =
        patch->is_transposed ? ptx_div(p, holder->lane, imm(2)) : ptx_mul(p, holder->lane, imm(4));
    holder->offset = ptx_and(p, row, imm(~in_lanes));
    holder->count = 0;
    memcpy(offsets, patch->corner, sizeof offsets);
    for (int i = 0; i < rows; i++) {
        offsets[m] = (patch->corner[m] + down + i) & ~in_lanes;
        if (!(i & in_lanes))
            holder->slots[holder->count++] = chunk_slot_at(l, &patch->chunk, offsets);
    }
}

/* The vector that a lane takes at one step. */
typedef struct {
    Slot slot;
    Holder holder;
    Operand address; /* in the buffer */
} Turned;

static void turn(Lowering *l, const Patch *patch, int step, Turned *turned)
{
    Ptx *p = l->p;
    int n = patch->chunk.shape.rank - 1, m = n - 1, width = patch->op->access.vectors.width;
    int lanes = MIN(patch->columns / width, WARP_SIZE), first = step * WARP_SIZE * width;
    int down = first / patch->columns, across = first % patch->columns;
    Operand row = lanes < WARP_SIZE ? ptx_div(p, l->role.lane, imm(lanes)) : imm(0);
    Operand column = ptx_mul(p, ptx_rem(p, l->role.lane, imm(lanes)), imm(width));
    turned->address = buffer_address(l, patch, row, down, ptx_add(p, column, imm(across)));

    find_holder(l, patch, row, down, WARP_SIZE / lanes, &turned->holder);
    Slot *slot = &turned->slot;
    *slot = turned->holder.slots[0];
    slot->at[m] = turned_coord(l, patch, m, row, WARP_SIZE / lanes - 1, down, 1);
    slot->at[n] = turned_coord(l, patch, n, column, (lanes - 1) * width, across, width);
    slot->holder = &turned->holder;
}

static void write_matrices(Lowering *l, const Patch *patch)
{
    int offsets[MAX_RANK];
    memcpy(offsets, patch->corner, sizeof offsets);
    for (int at = 0; at < patch->length; at += SIDE, offsets[patch->along] += SIDE) {
        Operand words = fragment_words(l, patch->op->args[ARG_VALUE], offsets, patch->along);
        PTX(l->p,
            patch->is_transposed ? "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
                                 : "stmatrix.sync.aligned.m8n8.x4.shared.b16",
            matrix_address(l, patch, at), words);
    }
}

static void emit_pair(Lowering *l, const Patch *patch, int down, int at, Operand pair[2])
{
    int offsets[MAX_RANK];
    memcpy(offsets, patch->corner, sizeof offsets);
    offsets[patch->down] += down;
    offsets[patch->along] += at;
    emit_run(l, patch->op->args[ARG_VALUE], chunk_slot_at(l, &patch->chunk, offsets), patch->along,
             2, pair);
}

/* The swizzle leaves the 32 bytes of f32 that two neighbouring rows write in the same banks. So in
 * a loop, where that counts, odd rows take the halves of the patch in the other order. */
static void write_pairs(Lowering *l, const Patch *patch)
{
    Ptx *p = l->p;
    bool staggers = patch->size == 4 && patch->length == 2 * SIDE && in_loop(patch->op);
    Operand row = ptx_div(p, l->role.lane, imm(4)), pair[2], other[2];
    Operand column = ptx_mul(p, ptx_rem(p, l->role.lane, imm(4)), imm(2));
    Operand half = staggers ? ptx_mul(p, lane_bit(l, 2), imm(SIDE)) : imm(0);
    for (int at = 0; at < patch->length; at += MATRIX)
        for (int down = 0; down < SIDE; down += MATRIX) {
            emit_pair(l, patch, down, at, pair);
            if (staggers)
                emit_pair(l, patch, down, at ^ SIDE, other);
            for (int i = 0; staggers && i < 2; i++)
                pair[i] = ptx_select(p, ptx_unequal(p, half, imm(0)), other[i], pair[i]);
            Operand along = ptx_add(p, column, ptx_xor(p, half, imm(at)));
            ptx_append(p, truth(true), "st.shared", vector_suffix(patch->size, 2),
                       OPERANDS(buffer_address(l, patch, row, down, along),
                                pack_vector(p, patch->size, pair, 2)));
        }
}

static void write_patch(Lowering *l, const Patch *patch)
{
    (patch->size == 2 && target_has(l->plan, HAS_STMATRIX) ? write_matrices : write_pairs)(l,
                                                                                           patch);
}

static void send_by_lanes(Lowering *l, const Patch *patch)
{
    Ptx *p = l->p;
    const Op *op = patch->op;
    int width = op->access.vectors.width, size = patch->size;
    for (int step = 0; step < patch->steps; step++) {
        Turned turned;
        turn(l, patch, step, &turned);
        Operand vector = new_vector(p, size, width, (Operand){0}), elements[VECTOR_BYTES];
        ptx_append(p, truth(true), "ld.shared", vector_suffix(size, width),
                   OPERANDS(vector, turned.address));
        for (int i = 0; i < width; i++)
            elements[i] = vector_element(p, access_elem(l->plan, op), size, vector, i);
        Operand owner = is_owner(l, patch->chunk.layout);
        (op->code == OP_STORE ? store_run : add_run)(l, op, &turned.slot, owner, elements);
    }
}

/* ---- Bulk adds ---- */

/* Where the warp's patch starts along an axis of the array, counted from the tile's start. */
static Operand patch_position(Lowering *l, const Patch *patch, int axis)
{
    int along = patch->op->access.tile_axis[axis];
    if (along < 0)
        return imm(0);
    return ptx_add(l->p, thread_position(l, patch->chunk.layout, along, 1 << LEVEL_WARP),
                   imm(patch->corner[along]));
}

static Operand box_coordinate(Lowering *l, const Patch *patch, int axis)
{
    return ptx_add(l->p, box_start(l, AXIS_ARG(patch->op, axis, AXIS_START)),
                   patch_position(l, patch, axis));
}

/* TMA stops at the array's far edges. It knows of no other bound, and may not start below 0. */
static Operand suits_tma(Lowering *l, const Patch *patch)
{
    Ptx *p = l->p;
    const Op *op = patch->op;
    const TensorMap *map = bulk_map(l->plan, op);
    Operand suits = truth(true);
    for (int i = 0; i < map->rank; i++) {
        int axis = map->axes[i];
        Operand at = box_coordinate(l, patch, axis);
        Operand low = box_start(l, AXIS_ARG(op, axis, AXIS_LOW));
        Operand high = box_start(l, AXIS_ARG(op, axis, AXIS_HIGH));
        if (!access_starts_inside(l->plan, op, axis))
            suits = ptx_and(p, suits, ptx_less_equal(p, low, at));
        if (AXIS_ARG(op, axis, AXIS_HIGH) != AXIS_ARG(op, axis, AXIS_EXTENT))
            suits = ptx_and(p, suits, ptx_less_equal(p, ptx_add(p, at, imm(map->box[i])), high));
    }
    return suits;
}

static void send_by_tma(Lowering *l, const Patch *patch)
{
    Ptx *p = l->p;
    const TensorMap *map = bulk_map(l->plan, patch->op);
    Operand operands[1 + MAX_MAP_RANK] = {map_address(l, patch->op, map, RECIPE_TENSOR_MAP)};
    for (int i = 0; i < map->rank; i++)
        operands[1 + i] = box_coordinate(l, patch, map->axes[i]);
    Operand box = ptx_list(p, operands, 1 + map->rank);
    box.kind = OPERAND_BOX;
    ptx_append(
        p, truth(true), format_string(l->c, "cp.reduce.async.bulk.tensor.%dd", map->rank),
        ".global.shared::cta.add.tile.bulk_group",
        OPERANDS(box, ptx_address(p, warp_buffer(l), l->plan->epilogue->offset + patch->offset)));
}

/* For as many patches as the buffer holds. */
static void add_in_bulk(Lowering *l, const Patch *patches, int count)
{
    Ptx *p = l->p;
    Operand suits = truth(true);
    await_bulk_adds(l);
    for (int i = 0; i < count; i++) {
        write_patch(l, &patches[i]);
        suits = ptx_and(p, suits, suits_tma(l, &patches[i]));
    }
    ptx_do(p, "fence.proxy.async.shared::cta");
    meet(l);
    Branch whole = ptx_if(p, suits), one = ptx_if(p, elect_lane(l));
    for (int i = 0; i < count; i++)
        send_by_tma(l, &patches[i]);
    ptx_do(p, "cp.async.bulk.commit_group");
    ptx_end_if(p, &one);
    if (!is_value(suits, true))
        ptx_else(p, &whole);
    for (int i = 0; !is_value(suits, true) && i < count; i++)
        send_by_lanes(l, &patches[i]);
    ptx_end_if(p, &whole);
}

static void add_patches(Lowering *l, Patch patch)
{
    int bytes = SIDE * patch.length * patch.size, room = warp_bytes(l) / bytes, count = 0;
    Patch *patches = NEW_ARRAY(l->c, Patch, patch.chunk.count);
    for (int reg = 0; reg < patch.chunk.count; reg++) {
        patch.offset = count % room * bytes;
        if (starts_patch(&patch, reg))
            patches[count++] = patch;
    }
    for (int first = 0; first < count; first += room)
        add_in_bulk(l, patches + first, MIN(room, count - first));
}

/* ---- Stores and loads ---- */

void store_turned(Lowering *l, const Op *op)
{
    Patch patch = patch_of(l, op);
    if (bulk_map(l->plan, op)) {
        add_patches(l, patch);
        return;
    }
    await_bulk_adds(l);
    for (int reg = 0; reg < patch.chunk.count; reg++) {
        if (!starts_patch(&patch, reg))
            continue;
        write_patch(l, &patch);
        meet(l);
        send_by_lanes(l, &patch);
        meet(l);
    }
}

/* A word of a matrix holds two columns, and the four matrices go down and then along. */
static void read_matrices(Lowering *l, const Patch *patch, int at)
{
    Operand words = ptx_regs(l->p, B32, 4);
    PTX(l->p,
        patch->is_transposed ? "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
                             : "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
        words, matrix_address(l, patch, at));
    for (int i = 0, offsets[MAX_RANK]; i < 2 * words.count; i++) {
        memcpy(offsets, patch->corner, sizeof offsets);
        offsets[patch->down] += i / 2 % 2 * MATRIX;
        offsets[patch->along] += at + i / 4 * MATRIX + i % 2;
        remember_element(l, patch->op->results[0], layout_register(patch->chunk.layout, offsets),
                         vector_element(l->p, ELEM_U16, patch->size, words, i));
    }
}

typedef struct {
    Operand vector, address;
} Arrival;

/* All the loads are issued before the first is needed. */
void load_turned(Lowering *l, const Op *op)
{
    Patch patch = patch_of(l, op);
    Arrival *arrivals = NEW_ARRAY(l->c, Arrival, patch.chunk.count / MATRIX), *next = arrivals;
    for (int reg = 0; reg < patch.chunk.count; reg++)
        for (int step = 0; starts_patch(&patch, reg) && step < patch.steps; step++) {
            Turned turned;
            Operand elements[MATRIX];
            turn(l, &patch, step, &turned);
            load_vector(l, op, &turned.slot, elements);
            *next++ = (Arrival){pack_vector(l->p, patch.size, elements, MATRIX), turned.address};
        }
    await_bulk_adds(l);
    for (int reg = 0; reg < patch.chunk.count; reg++) {
        if (!starts_patch(&patch, reg))
            continue;
        for (int step = 0; step < patch.steps; step++, arrivals++)
            PTX(l->p, "st.shared.v4.b32", arrivals->address, arrivals->vector);
        meet(l);
        for (int at = 0; at < patch.length; at += SIDE)
            read_matrices(l, &patch, at);
        meet(l);
    }
}
