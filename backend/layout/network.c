#include "backend/layout/network.h"

#include "backend/ptx/arith.h"

Network make_network(int registers, int lanes, int warps, int kept)
{
    Network network = {next_power_of_two(registers), lanes, warps, 0, 0};
    network.kept_registers = MIN(network.registers, next_power_of_two(kept));
    network.kept_threads = next_power_of_two(kept) / network.kept_registers;
    return network;
}

Network network_of(const Op *sort, const Layout *layout)
{
    int axis = sort->axis;
    return make_network(layout_span(layout, LEVEL_REG, axis), layout_span(layout, LEVEL_LANE, axis),
                        layout_span(layout, LEVEL_WARP, axis),
                        sort->results[0]->type.shape.dims[axis]);
}

NetworkSteps count_steps(Network network)
{
    int bits = __builtin_ctz(network.kept_registers);
    NetworkSteps steps = {.first = bits * (bits + 1) / 2};
    steps.first += network.registers > network.kept_registers ? bits + 1 : 0;
    for (int apart = 1; apart < network.lanes * network.warps; apart *= 2) {
        for (int distance = apart; distance; distance = MIN(distance, network.kept_threads) / 2)
            ++*(distance < network.lanes ? &steps.in_warps : &steps.in_block);
        steps.in_threads += bits;
    }
    return steps;
}

int network_cost(Network network)
{
    enum { IN_THREAD = 3, IN_WARP = 7, IN_BLOCK = 12 };
    NetworkSteps steps = count_steps(network);
    int merging =
        steps.in_threads * IN_THREAD + steps.in_warps * IN_WARP + steps.in_block * IN_BLOCK;
    return network.registers * steps.first * IN_THREAD + network.kept_registers * merging;
}

int sort_cost(const Op *sort, const Layout *layout)
{
    int lines = layout_size(layout, LEVEL_REG) / layout_span(layout, LEVEL_REG, sort->axis);
    return lines * network_cost(network_of(sort, layout));
}

const Layout *layout_sorted(Context *c, const Op *sort, const Layout *layout)
{
    Network network = network_of(sort, layout);
    if (!layout_is_plain(layout) || !is_power_of_two(network.warps))
        return NULL;
    Layout draft = {0};
    int stride = network.kept_registers, left = network.kept_threads;
    layout_add(&draft, LEVEL_REG, sort->axis, stride, 1);
    EACH_DIGIT(digit, layout) {
        if (digit->axis != sort->axis) {
            layout_add(&draft, digit->level, digit->axis, digit->size, digit->stride);
        } else if (digit->level != LEVEL_REG) {
            if (digit->size < layout_span(layout, digit->level, sort->axis))
                return NULL;
            int size = MIN(digit->size, left);
            layout_add(&draft, digit->level, sort->axis, size, stride);
            layout_add(&draft, digit->level, COPY, digit->size / size, 0);
            stride *= size;
            left /= size;
        }
    }
    return layout_finish(c, &draft);
}
