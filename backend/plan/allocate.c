/* Lays out shared memory. Buffers whose lifetimes do not meet share bytes, and the pipelines come
 * after them all. */
#include "backend/gpu/gpu.h"
#include "backend/ptx/arith.h"

enum { TOO_MANY_BYTES = 1 << 30 };

typedef LIST(Buffer *) Buffers;

/* Puts the buffer in the first gap between `live`, which is sorted by offset. */
static void place_buffer(Plan *plan, Buffers *live, Buffer *buffer)
{
    int kept = 0, at = 0;
    for (int i = 0; i < live->count; i++)
        if (live->items[i]->last >= buffer->first)
            live->items[kept++] = live->items[i];
    live->count = kept;

    bool fresh = !plan->config.minimal_shared && buffer->size <= tuning(plan)->small_buffer_bytes &&
                 plan->buffers.count <= FEW_BUFFERS;
    int offset = round_up(fresh ? plan->shared_bytes : 0, buffer->align);
    for (; at < live->count && offset + buffer->size > live->items[at]->offset; at++)
        offset =
            MAX(offset, round_up(live->items[at]->offset + live->items[at]->size, buffer->align));
    buffer->offset = MIN(offset, TOO_MANY_BYTES);
    plan->shared_bytes = MAX(plan->shared_bytes, buffer->offset + buffer->size);

    PUSH(plan->c, *live, buffer);
    for (int i = live->count - 1; i > at; i--)
        live->items[i] = live->items[i - 1];
    live->items[at] = buffer;
}

static void place_locally(Plan *plan, Buffer *buffer)
{
    buffer->offset = round_up(plan->local_bytes, VECTOR_BYTES);
    plan->local_bytes =
        MIN(buffer->offset + buffer->size / (plan->warps * WARP_SIZE), TOO_MANY_BYTES);
}

void allocate_shared(Plan *plan)
{
    Buffers live = {0};
    collect_buffers(plan);
    for (int i = 0; i < plan->buffers.count; i++)
        if (plan->config.is_local && is_private_buffer(plan, plan->buffers.items[i]))
            place_locally(plan, plan->buffers.items[i]);
        else
            place_buffer(plan, &live, plan->buffers.items[i]);
    for (int i = 0; i < plan->buffers.count; i++) {
        const Buffer *buffer = plan->buffers.items[i];
        /* An early load must not bring a cluster, which would give sums another order. */
        if (!is_private_buffer(plan, buffer) || place(plan, buffer->tile)->is_early)
            continue;
        plan->private_bytes = MIN(plan->private_bytes + buffer->size, TOO_MANY_BYTES);
        if (place(plan, buffer->tile)->guide)
            plan->shared_bytes = MAX(plan->shared_bytes, tuning(plan)->least_private_bytes);
    }
}

static int append(Plan *plan, int64_t size, int align)
{
    int offset = round_up(plan->shared_bytes, align);
    plan->shared_bytes = (int)MIN(offset + size, TOO_MANY_BYTES);
    return offset;
}

static void append_stages(Plan *plan, const Pipeline *pipeline)
{
    int offset = append(plan, (int64_t)pipeline->stages * pipeline->stage_bytes, pipeline->align);
    for (int i = 0; i < plan->loads.count; i++) {
        const AsyncLoad *load = plan->loads.items[i];
        if (load->pipeline == pipeline)
            place(plan, load->tile)->buffer->offset = offset + load->offset;
    }
}

/* The most aligned come first, so that no byte between them is wasted. */
void allocate_stages(Plan *plan)
{
    for (int i = 0; i < plan->pipelines.count; i++) {
        Pipeline *pipeline = plan->pipelines.items[i];
        pipeline->stages = pipeline->in_loop ? plan->stages : plan->outer_stages;
        pipeline->mbarriers = append(plan, 2L * pipeline->stages * MBARRIER_BYTES, MBARRIER_BYTES);
    }
    int first_stage = round_up(plan->shared_bytes, BANK_BYTES);
    for (int align = SWIZZLE_PERIOD; align >= BANK_BYTES; align /= 2)
        for (int i = 0; i < plan->pipelines.count; i++)
            if (plan->pipelines.items[i]->align == align)
                append_stages(plan, plan->pipelines.items[i]);
    if (plan->split.overlays_stages) {
        plan->split.buffer->offset = first_stage;
        plan->shared_bytes = MAX(plan->shared_bytes, first_stage + plan->split.buffer->size);
    }
}
