/* Which launches of a sequence overlap, and what each may read before it waits.
 *
 * An array is *constant* for a launch if it shares no byte with any that an earlier launch of the
 * chain may write. Later launches need no thought, as they write nothing until they have waited.
 * For the same reason it does not matter what the earlier ones read, or that they share a
 * workspace. */
#include "runtime/sequence/sequence.h"

/* An early start saves about two. On an H200, crowding cost a launch of 34 about four more. */
enum { LONG_MICROSECONDS = 10 };

typedef struct {
    Step *const *steps;
    int count;
    LIST(Piece) written; /* by the chain so far */
    Arguments arguments;
} Linker;

static bool runs(const Step *step)
{
    const int64_t *grid = step->choice.call.grid;
    return (grid[0] > 0 && grid[1] > 0 && grid[2] > 0) ||
           is_gradient(step->choice.variant->signature);
}

/* A compiled module has no entries that wait, and a gradient may be more than a launch. */
static bool can_overlap(const Step *step)
{
    const Target *target = step->kernel->module->target;
    target = target ? target : step->state->limits.target;
    return step->choice.variant->source && !is_gradient(step->choice.variant->signature) &&
           target && target->features & HAS_EARLY_LAUNCH;
}

/* A list counts as all the bytes from its lowest member to its highest. */
static bool may_be_written(const Linker *l, int index)
{
    const TileArg *array = &l->arguments.passed[index];
    Span span = l->arguments.spans[index];
    for (int i = 0; i < l->written.count; i++) {
        Piece other = l->written.items[i];
        if (spans_meet(span, other.span) &&
            (array->kind == TILE_ARG_LIST || other.array->kind == TILE_ARG_LIST ||
             may_share_bytes(array, span, other.array, other.span)))
            return true;
    }
    return false;
}

static uint64_t find_constants(const Linker *l)
{
    uint64_t constants = 0;
    for (int i = 0; i < l->arguments.count; i++)
        if (l->arguments.params[i].kind == TILE_PARAM_IN && l->arguments.args[i].given &&
            !may_be_written(l, i))
            constants |= 1ULL << i;
    return constants & ~l->arguments.overlapping;
}

static void note_writes(Context *c, Linker *l)
{
    for (int i = 0; i < l->arguments.count; i++)
        if (is_written(&l->arguments.params[i]) && l->arguments.spans[i].end)
            PUSH(c, l->written, (Piece){l->arguments.spans[i], &l->arguments.passed[i], i});
}

static bool multiplies_in_loops(const Step *step)
{
    const ArrayUses *uses = atomic_load(&step->choice.variant->uses);
    return uses && uses->has_loops && uses->uses_tensor_cores;
}

/* An SM divides its memory anew between L1 and shared memory only when it is idle. So a launch with
 * a pipeline gives no signal to one that loads through L1, which then starts as its blocks end. */
static bool should_signal(const Step *step, const Step *next)
{
    return !multiplies_in_loops(step) || multiplies_in_loops(next);
}

static void link_all(Context *c, void *data)
{
    Linker *l = data;
    Step *before = NULL;
    for (int i = 0; i < l->count; i++) {
        Step *step = l->steps[i];
        if (!runs(step))
            continue;
        CHECK(c, read_step(step, &l->arguments, NULL) == TILE_OK);
        if (before && can_overlap(before) && can_overlap(step)) {
            before->choice.link.flags |= should_signal(before, step) ? LINK_LEADS : 0;
            step->choice.link = (Link){.flags = LINK_FOLLOWS, .constants = find_constants(l)};
        } else {
            l->written.count = 0;
        }
        note_writes(c, l);
        before = step;
    }
}

TileStatus link_steps(Step *const *steps, int count, TileError *error)
{
    Context c = {0};
    Linker linker = {.steps = steps, .count = count};
    TileStatus status = attempt(&c, link_all, &linker, error);
    arena_release(&c.arena);
    return status;
}

static bool has_long_blocks(const Step *step, const Arguments *arguments)
{
    const ArrayUses *uses = atomic_load(&step->choice.variant->uses);
    double bytes = 0;
    for (int i = 0; i < arguments->count; i++)
        bytes += (double)(arguments->spans[i].end - arguments->spans[i].begin);
    double seconds = MAX(bytes / (1e9 * step->state->limits.memory_speed),
                         uses->uses_tensor_cores ? step->choice.seconds : 0);
    return uses->has_loops && seconds > LONG_MICROSECONDS * 1e-6;
}

/* Blocks that start early go to whichever SMs have room at the time. That can leave some SMs with
 * more than their share, if the whole grid fits at once with room to spare. */
TileStatus hold_back_if_crowded(Step *step, const Arguments *arguments, TileError *error)
{
    const Loaded *loaded = step->plan.loaded;
    if (!(step->choice.link.flags & LINK_FOLLOWS) || !has_long_blocks(step, arguments))
        return TILE_OK;
    int room;
    TRY(DRIVER(error, cuOccupancyMaxActiveBlocksPerMultiprocessor,
               (&room, loaded->function, loaded->entry->threads, loaded->entry->shared_bytes),
               "asking how many blocks fit an SM"));
    step->plan.is_held_back = step->choice.link.is_held_back =
        step->plan.blocks <= (int64_t)(room - 1) * step->state->limits.sm_count;
    return TILE_OK;
}
