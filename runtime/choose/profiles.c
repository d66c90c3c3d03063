/* A variant keeps a Profile for each set of facts and limits that it has been planned for. */
#include "runtime/choose/choose.h"

struct KeptProfile {
    const KeptProfile *next;
    Facts facts;
    Target target;
    const Profile *profile;
    const char *failure; /* in its place */
};

typedef struct {
    const Choice *choice;
    const Arguments *arguments;
    const BackendOptions *options;
    const ArrayUses *uses;
    KeptProfile made;
    const KeptProfile *kept;
} Profiling;

static void find_facts(Profiling *p)
{
    facts_of_choice(p->choice, p->uses, p->arguments, &p->made.facts);
    /* A profile is of unpacked blocks. Only a small number of them bears on it, by pipelines. */
    p->made.facts.pack_axis = 0;
    if (!p->uses->has_loops || p->uses->has_products ||
        2 * p->made.facts.pack_limit > p->options->target.tuning->most_blocks)
        p->made.facts.pack_limit = 0;
}

static const KeptProfile *find_kept(Profiling *p)
{
    const KeptProfile *kept = atomic_load(&p->choice->variant->profiles);
    p->uses = atomic_load(&p->choice->variant->uses);
    if (p->uses)
        find_facts(p);
    for (; kept; kept = kept->next)
        if (kept->target.name == p->options->target.name &&
            kept->target.shared_per_block == p->options->target.shared_per_block &&
            kept->target.max_cluster == p->options->target.max_cluster &&
            memcmp(&kept->facts, &p->made.facts, sizeof(Facts)) == 0)
            break;
    return kept;
}

Profile *profile_ahead(Context *c, const Function *f, const BackendOptions *options)
{
    Facts facts[MAX_AHEAD_ENTRIES];
    if (options->reproducible)
        reference_facts(c, f, &facts[0]);
    else
        facts_ahead_of_time(c, f, facts);
    return profile_entry(c, f, &facts[0], options);
}

static void make_profile(Context *c, void *data)
{
    Profiling *p = data;
    const Function *f = optimized_function(c, p->choice->variant->source);
    p->uses = find_array_uses(c, f);
    find_facts(p);
    Profile *profile = profile_entry(c, f, &p->made.facts, p->options);
    profile->may_pair = !f->hints.cluster && p->options->target.max_cluster > 1;
    p->made.profile = profile;
}

static void keep_profile(Context *c, void *data)
{
    Profiling *p = data;
    KernelVariant *variant = p->choice->variant;
    KeptProfile *kept = NEW(c, KeptProfile);
    ArrayUses *uses = p->uses && !atomic_load(&variant->uses) ? NEW(c, ArrayUses) : NULL;
    *kept = p->made;
    kept->next = atomic_load(&variant->profiles);
    kept->target = p->options->target;
    if (kept->failure)
        kept->failure = format_string(c, "%s", kept->failure);
    else
        kept->profile = copy_profile(c, kept->profile);
    if (uses) {
        *uses = *p->uses;
        atomic_store(&variant->uses, uses);
    }
    atomic_store(&variant->profiles, p->kept = kept);
}

TileStatus find_profile(TileKernel *kernel, const Choice *choice, const Arguments *arguments,
                        const BackendOptions *options, const Profile **profile, TileError *error)
{
    TileModule *module = kernel->module;
    Profiling p = {.choice = choice, .arguments = arguments, .options = options};
    p.kept = find_kept(&p);
    if (!p.kept) {
        Context work = {.color = module->flags & TILE_COLOR};
        TileStatus status = attempt(&work, make_profile, &p, error);
        p.made.failure = status ? error->message : NULL;
        if (!status || status == TILE_ERROR_COMPILE) {
            lock_acquire(&module->lock);
            status = module_attempt(module, keep_profile, &p, error);
            lock_release(&module->lock);
        }
        arena_release(&work.arena);
        TRY(status);
    }
    *profile = p.kept->profile;
    return *profile ? TILE_OK : error_set(error, TILE_ERROR_COMPILE, "%s", p.kept->failure);
}
