/* The order of the passes. The function is verified after each one that changes it. */
#include "ir/passes/pass.h"
#include "ir/passes/sensitivity.h"

typedef struct {
    const char *name;
    bool (*run)(Function *f);
} Pass;

static const Pass for_variants[] = {
    {"merging duplicates", merge_duplicates},
    {"simplifying", simplify},
    {"sinking broadcasts", sink_broadcasts},
    {"finding windows", find_windows},
    {"merging duplicates", merge_duplicates},
    {"removing dead code", remove_dead_code},
    {0},
};

static const Pass for_entries[] = {
    {"simplifying", simplify},
    {"sinking broadcasts", sink_broadcasts},
    {"merging duplicates", merge_duplicates},
    {"removing dead code", remove_dead_code},
    {0},
};

static void run_passes(Function *f, const Pass *passes)
{
    for (const Pass *pass = passes; pass->run; pass++)
        if (pass->run(f))
            ir_verify(f, pass->name);
}

void optimize(Function *f)
{
    run_passes(f, for_variants);
}

void choose_roundings(Function *f, bool strict)
{
    const unsigned *sensitivity = strict ? NULL : analyze_sensitivity(f);
    bool fused = !strict && fuse_sums(f, sensitivity);
    if (!choose_quotients(f, sensitivity) && !fused)
        return;
    merge_duplicates(f);
    remove_dead_code(f);
    ir_verify(f, "choosing roundings");
}

void specialize(Function *f, const Facts *facts)
{
    if (!fold_ranges(f, facts))
        return;
    ir_verify(f, "folding ranges");
    run_passes(f, for_entries);
}
