/* The producer's copies into a stage: boxes by TMA, or vectors by cp.async. */
#include "backend/lower/lower.h"

Operand tensor_map_address(Lowering *l, const AsyncLoad *load)
{
    Recipe recipe = {
        .kind = RECIPE_TENSOR_MAP, .index = load->copy->access.param, .map = load->map};
    Operand address = PURE_PTX(l->p, B64, "mov.b64", named(parameter_name(l, recipe)));
    return PURE_PTX(l->p, B64, "cvta.param.u64", address);
}

/* TMA's coordinates have 32 bits. The array is small, so any start beyond that is as good as
 * another. */
static Operand box_start(Lowering *l, const Value *start)
{
    Range range = place(l->plan, start)->range;
    Operand x = scalar(l, start);
    if (range.max > I32_EXTENT_LIMIT + I32_EXTENT_LIMIT / 2)
        x = ptx_min(l->p, x, imm(I32_EXTENT_LIMIT));
    if (range.min < -I32_EXTENT_LIMIT)
        x = ptx_max(l->p, x, imm(-I32_EXTENT_LIMIT));
    return ptx_resize(l->p, x, B32);
}

/* Two blocks that need the same tile each copy half of its boxes, to both. */
static void copy_box(Lowering *l, const AsyncLoad *load, const Slot *corner, int half)
{
    Ptx *p = l->p;
    const Op *op = load->copy;
    const Value *tile = op->args[ARG_VALUE];
    Operand box[1 + MAX_MAP_RANK] = {tensor_map_address(l, load)};
    for (int i = 0; i < load->map.rank; i++) {
        int axis = load->map.axes[i], along = op->access.tile_axis[axis];
        box[1 + i] = ptx_add(p, box_start(l, AXIS_ARG(op, axis, AXIS_START)),
                             imm(along < 0 ? 0 : corner->at[along].offset));
    }
    Operand source = ptx_list(p, box, 1 + load->map.rank);
    source.kind = OPERAND_BOX;
    Operand mine = truth(true), blocks = {0};
    if (load->multicast) {
        mine = ptx_or(p, ptx_not(p, pair_shares(l)), ptx_equal(p, pair_rank(l), imm(half)));
        blocks = PURE_PTX(p, B16, "cvt.u16.u32",
                          ptx_select(p, pair_shares(l), imm(3), ptx_add(p, pair_rank(l), imm(1))));
    }
    const char *mnemonic =
        format_string(l->c, "cp.async.bulk.tensor.%dd.%s.global.mbarrier::complete_tx::bytes",
                      load->map.rank, l->plan->target->bulk_space);
    ptx_append(p, mine, mnemonic, load->multicast ? ".multicast::cluster" : "",
               OPERANDS(shared_address(l, tile, corner, false), source,
                        full_mbarrier(l, stage_of(tile)), blocks));
}

static void copy_boxes(Lowering *l, const AsyncLoad *load)
{
    const Access *access = &load->copy->access;
    int boxes = shape_size(access->shape);
    for (int i = 0; i < load->map.rank; i++)
        boxes /= load->map.box[i];
    Branch copier = ptx_if(l->p, is_copier(l, load->is_early)), first = begin_first_thread(l);
    for (int box = 0; box < boxes; box++) {
        Slot corner = first_slot;
        for (int i = 0, rest = box; i < load->map.rank; i++) {
            int along = access->tile_axis[load->map.axes[i]];
            int count = along < 0 ? 1 : access->shape.dims[along] / load->map.box[i];
            if (count > 1)
                corner.at[along].offset = rest % count * load->map.box[i];
            rest /= count;
        }
        copy_box(l, load, &corner, box % 2);
    }
    end_first_thread(l, &first);
    ptx_end_if(l->p, &copier);
}

static void copy_vectors(Lowering *l, const AsyncLoad *load)
{
    const Op *op = load->copy;
    const Value *tile = op->args[ARG_VALUE];
    int axis = place(l->plan, tile)->buffer->tiling.inner;
    Chunk whole = chunk_of(l, load->layout, tile->type.shape);
    Operand first = is_first_copy(l, whole.layout);
    for (Walk w = walk_axes(l, &whole, ALL_AXES, NULL); walk_next(l, &w);)
        for (int reg = 0; reg < w.chunk.count; reg++) {
            Slot slot = chunk_slot(l, &w.chunk, reg);
            if (slot.at[axis].offset % load->width == 0)
                copy_async(l, ptx_and(l->p, first, slot_live(l, &slot, whole.shape.rank)),
                           shared_address(l, tile, &slot, true), access_address(l, op, &slot),
                           load->width * elem_size(tile->type.elem), access_active(l, op, &slot));
        }
}

void lower_async_copy(Lowering *l, const Op *op)
{
    const AsyncLoad *load = place(l->plan, op->args[ARG_VALUE])->load;
    (load->map.rank ? copy_boxes : copy_vectors)(l, load);
}
