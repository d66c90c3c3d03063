/* Ops that move a tile's elements, and the matrix product. A broadcast, a permutation and a slice
 * are one thing: a walk over the operand with other strides. */
#include "ir/interpreter/machine.h"

AxisSplit split_at_axis(Shape shape, int axis)
{
    AxisSplit split = {1, (size_t)shape.dims[axis], 1};
    for (int other = 0; other < shape.rank; other++)
        if (other != axis)
            *(other < axis ? &split.outer : &split.inner) *= (size_t)shape.dims[other];
    return split;
}

void fill_positions(Bits *positions, Shape shape, Bits first, const Bits *strides)
{
    size_t done = 1;
    positions[0] = first;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        size_t extent = (size_t)shape.dims[axis];
        Bits stride = strides[axis];
        if (done == 1) {
            for (size_t k = 1; k < extent; k++)
                positions[k] = first + k * stride;
        } else {
            for (size_t k = 1; k < extent; k++)
                for (size_t i = 0; i < done; i++)
                    positions[k * done + i] = positions[i] + k * stride;
        }
        done *= extent;
    }
}

void run_move(Machine *m, const Op *op)
{
    Shape from = op->args[0]->type.shape;
    Bits first = 0;
    Bits strides[MAX_RANK] = {0};
    for (int axis = 0; axis < from.rank; axis++) {
        int source_axis = op->code == OP_PERMUTE ? op->order[axis] : axis;
        Bits stride = from.dims[source_axis] > 1 ? split_at_axis(from, source_axis).inner : 0;
        first += op->code == OP_SLICE ? (Bits)op->first[axis] * stride : 0;
        strides[axis] = op->code == OP_SLICE ? (Bits)op->step[axis] * stride : stride;
    }
    const Bits *source = items_of(m, op->args[0]);
    Bits *result = buffer_define(m, op->results[0]);
    fill_positions(result, op->results[0]->type.shape, first, strides);
    for (size_t i = 0, count = size_of(op->results[0]); i < count; i++)
        result[i] = source[result[i]];
}

void run_cat(Machine *m, const Op *op)
{
    Bits *result = buffer_define(m, op->results[0]);
    size_t outer = split_at_axis(op->results[0]->type.shape, op->axis).outer;
    for (size_t o = 0; o < outer; o++) {
        for (int part = 0; part < op->arg_count; part++) {
            size_t count = size_of(op->args[part]) / outer;
            memcpy(result, items_of(m, op->args[part]) + o * count, count * sizeof *result);
            result += count;
        }
    }
}

void run_take(Machine *m, const Op *op)
{
    AxisSplit from = split_at_axis(op->args[0]->type.shape, op->axis);
    size_t slab = size_of(op->results[0]) / from.outer;
    const Bits *source = items_of(m, op->args[0]);
    const Bits *index = items_of(m, op->args[1]);
    Bits *result = buffer_define(m, op->results[0]);
    for (size_t i = 0; i < from.outer * slab; i++) {
        size_t position = (i / slab * from.extent + index[i]) * from.inner + i % from.inner;
        result[i] = index[i] < from.extent ? source[position] : 0;
    }
}

void run_repacking(Machine *m, const Op *op)
{
    const Value *from = op->args[0], *to = op->results[0], *wide = op->code == OP_PACK ? to : from;
    size_t inner = split_at_axis(wide->type.shape, op->axis).inner, count = (size_t)piece_count(op);
    size_t bits = (size_t)elem_bits(wide->type.elem) / count;
    const Bits *source = items_of(m, from);
    Bits *result = buffer_define(m, to);
    for (size_t i = 0, size = size_of(wide); i < size; i++) {
        size_t first = i / inner * count * inner + i % inner;
        Bits joined = 0;
        for (size_t k = 0; k < count; k++)
            if (op->code == OP_PACK)
                joined |= (source[first + k * inner] & (((Bits)1 << bits) - 1)) << k * bits;
            else
                result[first + k * inner] = elem_wrap(to->type.elem, source[i] >> k * bits);
        if (op->code == OP_PACK)
            result[i] = elem_wrap(to->type.elem, joined);
    }
}

static Buffer *as_doubles(Machine *m, const Value *value)
{
    _Static_assert(sizeof(double) == sizeof(Bits), "a buffer can hold doubles");
    size_t count = size_of(value);
    const Bits *items = items_of(m, value);
    Buffer *buffer = buffer_take(m, count);
    double *numbers = (void *)buffer->items;
    for (size_t i = 0; i < count; i++)
        numbers[i] = elem_to_double(value->type.elem, items[i]);
    return buffer;
}

static void add_multiple(double *restrict sums, double factor, const double *row, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += factor * row[i];
}

/* The scale of an operand's element, at a row and a column of the batch's matrices end to end. */
static float scale_at(Machine *m, const Op *op, int which, size_t row, size_t column)
{
    const Value *scales = op->args[3 + which];
    int last = scales->type.shape.rank - 1;
    const int *own = scales->type.shape.dims, *whole = op->args[which]->type.shape.dims;
    size_t at = row / (size_t)(whole[last - 1] / own[last - 1]) * (size_t)own[last] +
                column / (size_t)(whole[last] / own[last]);
    return (float)elem_to_double(scales->type.elem, items_of(m, scales)[at]);
}

/* In doubles every narrower product is exact, and so is any sum of 8-bit products. */
void run_mma(Machine *m, const Op *op)
{
    Type type = op->results[0]->type;
    AxisSplit c = split_at_axis(type.shape, type.shape.rank - 2);
    size_t depth = (size_t)op->args[0]->type.shape.dims[type.shape.rank - 1];
    Buffer *operands[3];
    for (int i = 0; i < COUNT_OF(operands); i++)
        operands[i] = as_doubles(m, op->args[i]);
    const double *a = (void *)operands[0]->items;
    const double *b = (void *)operands[1]->items;
    double *sums = (void *)operands[2]->items;
    bool is_scaled = op->arg_count == 5;
    size_t group =
        is_scaled ? depth / (size_t)op->args[3]->type.shape.dims[type.shape.rank - 1] : depth;
    Buffer *partial = buffer_take(m, c.inner);
    for (size_t row = 0; row < c.outer * c.extent; row++) {
        size_t top = row / c.extent * depth;
        double *total = sums + row * c.inner, *part = is_scaled ? (void *)partial->items : total;
        for (size_t first = 0; first < depth; first += group) {
            memset(partial->items, 0, c.inner * sizeof *part);
            for (size_t k = first; k < first + group; k++)
                add_multiple(part, a[row * depth + k], b + (top + k) * c.inner, c.inner);
            for (size_t i = 0; is_scaled && i < c.inner; i++)
                total[i] +=
                    part[i] * (scale_at(m, op, 0, row, first) * scale_at(m, op, 1, top + first, i));
        }
        tick(m);
    }
    buffer_drop(m, partial);
    Bits *result = buffer_define(m, op->results[0]);
    for (size_t i = 0, count = size_of(op->results[0]); i < count; i++)
        result[i] = elem_is_float(type.elem) ? elem_from_double(type.elem, sums[i])
                                             : elem_wrap(type.elem, (Bits)(int64_t)sums[i]);
    for (int i = 0; i < COUNT_OF(operands); i++)
        buffer_drop(m, operands[i]);
}
