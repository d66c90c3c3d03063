/* The schedule's verifier: a sound plan passes, and is rejected once one kind of op is taken out.
 */
#include "backend/gpu/gpu.h"
#include "frontend/frontend.h"
#include "ir/builder.h"
#include "ir/passes.h"
#include "tests/unit/unit.h"

#include <string.h>

static const char product[] =
    "kernel k(a: bf16[128, k], b: bf16[k, 64], c: out f32[128, 64]) grid(1) {"
    "    var acc = zeros([128, 64]);"
    "    for p in range(0, k, 64) { acc = mma(load(a[:, p +: 64]), load(b[p +: 64]), acc); }"
    "    store(c, acc); }";

typedef struct {
    const char *arch;
    OpCode removed;
    const char *complaint;
} Fault;

/* With a `link`, the array `b` is constant. */
static const Plan *plan_product(Context *c, const char *arch, LinkFlag link)
{
    Program *program = parse_program(c, source_new(c, "k.tile", product, sizeof product - 1, 0));
    Function *f = elaborate(c, list_variants(c, program->kernels, NULL, 0, NULL).items);
    BackendOptions *options = NEW(c, BackendOptions);
    options->target = *target_named(arch);
    Facts *facts = NEW(c, Facts);
    optimize(f);
    reference_facts(c, f, facts);
    facts->link = link;
    facts->arrays[1].is_constant = link;
    return plan_entry(c, f, facts, options);
}

static void plant(Context *c, void *data)
{
    const Fault *fault = data;
    const Plan *plan = plan_product(c, fault->arch, 0);
    verify_schedule(plan, "planning");
    EACH_PLANNED(op, plan)
        if (op->code == fault->removed)
            ir_remove(op);
    verify_schedule(plan, "planting");
}

TEST(a_release_that_nothing_covers_is_rejected)
{
    Fault faults[] = {
        {"sm_90", OP_PROXY_FENCE, "after planting, a stage is released to TMA with no proxy fence"},
        {"sm_120", OP_PROXY_FENCE,
         "after planting, a stage is released to TMA with no proxy fence"},
        {"sm_90a", OP_MMA_WAIT, "after planting, a stage is released while wgmma reads it"},
        {"sm_90", OP_RELEASE, "after planting, a stage is"},
    };
    for (int i = 0; i < COUNT_OF(faults); i++) {
        Context c = {0};
        assert_int_equal(protect(&c, plant, &faults[i]), FAILURE_INTERNAL);
        if (!strstr(c.message, faults[i].complaint))
            fail_msg("%s", c.message);
        arena_release(&c.arena);
    }
}

/* Fault 0 takes out the consumer's wait, and 1 the producer's. The last has `a` copied early. */
static void plant_early_access(Context *c, void *fault)
{
    const Plan *plan = plan_product(c, "sm_90a", LINK_FOLLOWS);
    int waits = 0;
    assert_true(plan->loads.items[1]->is_early && !plan->loads.items[0]->is_early);
    EACH_PLANNED(op, plan)
        if (op->code == OP_LAUNCH_WAIT && waits++ == *(int *)fault)
            ir_remove(op);
    plan->loads.items[0]->is_early = *(int *)fault == waits;
    verify_links(plan);
}

TEST(an_access_before_the_wait_is_rejected)
{
    static const char *const ops[] = {"store c", "async_copy a", "async_copy a"};
    for (int i = 0; i < COUNT_OF(ops); i++) {
        Context c = {0};
        assert_int_equal(protect(&c, plant_early_access, &i), FAILURE_INTERNAL);
        if (!strstr(c.message, "may overtake an earlier launch") || !strstr(c.message, ops[i]))
            fail_msg("%s", c.message);
        arena_release(&c.arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_release_that_nothing_covers_is_rejected),
                                       cmocka_unit_test(an_access_before_the_wait_is_rejected)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
