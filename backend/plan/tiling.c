/* Buffers in shared memory, and how a tile lies in one. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

enum { NARROWEST_PANEL = 32 };

Buffer *new_buffer(Plan *plan, const Value *tile, int64_t size, int align)
{
    Buffer *buffer = NEW(plan->c, Buffer);
    *buffer = (Buffer){.tile = tile, .size = (int)MIN(size, 1 << 28), .align = align};
    return buffer;
}

/* Rows that allow it get the swizzle that TMA and wgmma know: 8 rows of a panel cover all banks. */
Buffer *tile_buffer(Plan *plan, const Value *tile, int inner)
{
    Shape shape = tile->type.shape;
    int length = shape.rank ? shape.dims[inner] : 1, rows = shape_size(shape) / length;
    int row_bytes = length * stored_size(plan, tile);
    Tiling tiling = {inner, rows, row_bytes, 1, 1};
    if (rows > 1 && row_bytes % NARROWEST_PANEL == 0) {
        if (row_bytes <= 8 * BANK_BYTES && !plan->config.minimal_shared)
            tiling.rows = round_up(rows, 8);
        tiling.panel_bytes = power_dividing(row_bytes, BANK_BYTES);
        tiling.phase_rows = BANK_BYTES / tiling.panel_bytes;
        tiling.phases = tiling.panel_bytes / VECTOR_BYTES;
    }
    /* Only the hardware's own swizzle goes by the address. */
    bool aligned = tiling.phases > 1 && (!plan->config.no_producer || plan->has_products);
    Buffer *buffer = new_buffer(plan, tile, (int64_t)tiling.rows * row_bytes,
                                aligned ? SWIZZLE_PERIOD : VECTOR_BYTES);
    buffer->tiling = tiling;
    return buffer;
}
