/* Follows a route: see route.h. Shuffles need every lane, so the plan holds their results in
 * registers, and they are emitted where the op stands and never inside a sink's loops or guards. */
#include "backend/lower/lower.h"

enum { LANE_BITS = 5 };

/* The lanes whose number has a bit set. */
static const uint32_t lanes_with_bit[LANE_BITS] = {0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00,
                                                   0xffff0000};

/* Bit `lane` of a constant. */
static Operand look_up(Lowering *l, uint32_t bits)
{
    return ptx_and(l->p, PURE_PTX(l->p, B32, "shr.u32", imm(bits), l->role.lane), imm(1));
}

/* Whether each of the readers reads lane `own ^ key`, or with `adds`, `own + key`. */
static bool has_key(const Path *path, uint32_t readers, bool adds, int *key)
{
    int first = __builtin_ctz(readers);
    *key = (adds ? path->lanes[first] - first : path->lanes[first] ^ first) & (WARP_SIZE - 1);
    for (int lane = first; lane < WARP_SIZE; lane++)
        if (readers >> lane & 1 &&
            path->lanes[lane] != (adds ? (lane + *key) % WARP_SIZE : lane ^ *key))
            return false;
    return true;
}

/* Each bit of the lane to read is mostly a constant, or a bit of the reader's own number, perhaps
 * flipped. Bits that move equally far move together, and any other is looked up. */
static Operand lane_by_bits(Lowering *l, const Path *path, uint32_t readers)
{
    Ptx *p = l->p;
    Operand lane = imm(0);
    int flips = 0, moved[2 * LANE_BITS] = {0};
    for (int bit = 0; bit < LANE_BITS; bit++) {
        uint32_t set = 0;
        for (int reader = 0; reader < WARP_SIZE; reader++)
            set |= (uint32_t)(path->lanes[reader] >> bit & 1) << reader;
        bool found = false;
        for (int own = -1; own < LANE_BITS && !found; own++) {
            uint32_t differ = (set ^ (own < 0 ? 0 : lanes_with_bit[own])) & readers;
            found = differ == 0 || differ == readers;
            flips |= (found && differ) << bit;
            if (found && own >= 0)
                moved[LANE_BITS + bit - own] |= 1 << own;
        }
        if (!found)
            lane = ptx_mad(p, look_up(l, set), imm(1 << bit), lane);
    }
    for (int up = 1 - LANE_BITS; up < LANE_BITS; up++) {
        Operand bits = ptx_and(p, l->role.lane, imm(moved[LANE_BITS + up]));
        lane = ptx_or(p, lane,
                      up < 0 ? ptx_div(p, bits, imm(1 << -up)) : ptx_mul(p, bits, imm(1 << up)));
    }
    return ptx_xor(p, lane, imm(flips));
}

/* Gives each of the readers the `x` of the lane that the path names. */
static Operand shuffle_along(Lowering *l, const Path *path, uint32_t readers, Operand x)
{
    int key = 0;
    if (has_key(path, readers, false, &key))
        return ptx_shuffle(l->p, "shfl.sync.bfly", x, imm(key));
    /* The instruction takes the lane's number modulo 32. */
    Operand lane = has_key(path, readers, true, &key) ? ptx_add(l->p, l->role.lane, imm(key))
                                                      : lane_by_bits(l, path, readers);
    return ptx_shuffle(l->p, "shfl.sync.idx", x, lane);
}

/* What a position along an axis adds to the number of the register, or the lane, that holds it. */
static Operand holder_along(Ptx *p, const Layout *layout, Level level, int axis, Operand position)
{
    Operand holder = imm(0);
    int weight = 1;
    EACH_DIGIT(digit, layout) {
        if (digit->level == level && digit->axis == axis) {
            Operand value = ptx_rem(p, ptx_div(p, position, imm(digit->stride)), imm(digit->size));
            holder = ptx_mad(p, value, imm(weight), holder);
        }
        weight *= digit->level == level ? digit->size : 1;
    }
    return holder;
}

/* Unless the lane that is read knows which of its registers is wanted, each one is fetched. */
static Operand follow_indexed_hop(Lowering *l, const Value *tile, const Route *route,
                                  const Path *path, const Hop *hop, Operand index)
{
    Ptx *p = l->p;
    const Layout *from = route->move.from;
    int axis = route->move.indexed_axis, offsets[MAX_RANK] = {0};
    bool crosses = hop->crosses || layout_span(from, LEVEL_LANE, axis) > 1;
    Operand lane = ptx_add(p, lane_by_bits(l, path, hop->readers),
                           holder_along(p, from, LEVEL_LANE, axis, index));
    Operand wanted = holder_along(p, from, LEVEL_REG, axis, index), result = {0};
    for (int reg = 0; reg < layout_size(from, LEVEL_REG); reg++) {
        layout_offsets(from, reg, offsets);
        if (!is_value(holder_along(p, from, LEVEL_REG, axis, imm(offsets[axis])), reg))
            continue;
        Operand x = registers(l, tile)[hop->reg + reg];
        if (crosses && !route->senders_index)
            x = ptx_shuffle(p, "shfl.sync.idx", x, lane);
        result =
            reg ? select_element(p, tile->type.elem, ptx_equal(p, wanted, imm(reg)), x, result) : x;
    }
    return crosses && route->senders_index ? ptx_shuffle(p, "shfl.sync.idx", result, lane) : result;
}

const Route *route_from(const Lowering *l, const Op *op, int operand)
{
    return place(l->plan, op->results[0])->conversion.routes[operand];
}

static Operand work_out(Lowering *l, const Value *tile, int reg)
{
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    Slot slot = chunk_slot(l, &chunk, reg);
    return emit(l, tile, &slot);
}

Operand follow_route(Lowering *l, const Op *op, int operand, const Slot *slot, Operand index)
{
    const Value *tile = op->args[operand];
    const Route *route = route_from(l, op, operand);
    const Path *path = &route->paths[register_of(route->move.to, slot, route->move.to_shape.rank)];
    Operand result = {0};
    uint32_t readers = 0;
    for (const Hop *hop = path->hops; hop < path->hops + path->count; hop++) {
        Operand x =
            is_lazy(l->plan, tile) ? work_out(l, tile, hop->reg) : registers(l, tile)[hop->reg];
        CHECK(l->c, x.kind != OPERAND_NONE);
        if (route->move.indexed_axis != COPY)
            x = follow_indexed_hop(l, tile, route, path, hop, index);
        else if (hop->crosses && !path->senders_select)
            x = shuffle_along(l, path, hop->readers, x);
        if (readers) {
            Operand selects = look_up(l, path->senders_select ? hop->senders : hop->readers);
            x = select_element(l->p, tile->type.elem, ptx_unequal(l->p, selects, imm(0)), x,
                               result);
        }
        result = x;
        readers |= hop->readers;
    }
    return path->senders_select ? shuffle_along(l, path, readers, result) : result;
}
