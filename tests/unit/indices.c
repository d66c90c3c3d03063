/* Each case prints one tile, and says what the analysis must know of that tile. */
#include "ir/analysis/indices.h"
#include "frontend/frontend.h"
#include "ir/passes.h"
#include "support/text.h"
#include "tests/unit/unit.h"

static const char *const frame =
    "kernel k(x: f32[m, n], y: out f32[m, n], s: i32, t: i64) grid(cdiv(m, 16)) {"
    "    let c, i = arange(16), bid(0) * 16; let a = load(x[i +: 16, :16]); %s }";

typedef struct {
    const char *body, *expected;
} Case;

/* clang-format off */
/* An atom is written as the name of its op. */
static const Case forms[] = {
    {"print(\"\", 3 * (c + i) - 5);", "3 c0, 48 bid, -5"},
    {"print(\"\", ~(c << 2) + n - n);", "-4 c0, -1"},
    {"print(\"\", transpose(c[:, none] * 16 + c));", "1 c0, 16 c1"},
    {"print(\"\", reshape(c, [2, 2, 4])[:, 1, ::-2]);", "8 c0, -2 c1, 7"},
    {"print(\"\", reshape(c[:4, none] * 4 + c[:4], [2, 8]));", "8 c0, 1 c1"},
    {"print(\"\", reshape(c[:4, none] * 5 + c[:4], [2, 8]));", "?"},
    {"print(\"\", i | c);", "1 c0, 16 bid"},
    {"print(\"\", i + 8 | c);", "?"},
    {"print(\"\", c * n);", "?"},
    {"print(\"\", ((i as i32) + arange(16, i32)) as i64);", "1 c0, 16 bid"},
    {"print(\"\", (s + arange(16, i32)) as i64);", "1 c0, 1 scalar if -1 c0, -1 scalar, 2147483647"},
    {"print(\"\", s * 16 + arange(16, i32));", "1 c0, 1 mul"},
    {"print(\"\", (i + c) % m);", "1 c0, 16 bid if -1 c0, 1 symbol, -16 bid, -1"},
    {"print(\"\", maximum(c - 3, 0)[none, :]);", "1 c1, -3 if 1 c1, -3"},
    {"print(\"\", where(c >= n, 0, c));", "1 c0 if -1 c0, 1 symbol, -1"},
};

static const Case masks[] = {
    {"print(\"\", c < n - i);", "-1 c0, 1 symbol, -16 bid, -1"},
    {"print(\"\", not (c[:, none] >= m or c < 3));", "-1 c0, 1 symbol, -1 and 1 c1, -3"},
    {"print(\"\", c == 3);", "-1 c0, 3 and 1 c0, -3"},
    {"print(\"\", in_bounds(x[0, :16]));", "-1 c0, 1 symbol, -1"},
    {"print(\"\", where(c < 5, a > 0, false));", "-1 c1, 4 and more"},
    {"print(\"\", c < 3 or c > 5);", " and more"},
    {"print(\"\", t + c < n);", " and more"},
};

/* Whether the tile is proved never to be negative. */
static const Case signs[] = {
    {"print(\"\", m - 1 - i);", "yes"},
    {"print(\"\", m - 2 - i);", "no"},
    {"print(\"\", m - 1 - i - c);", "no"},
    {"for j in range(0, n, 16) { print(\"\", n - 1 - j - c); }", "yes"},
    {"for j in range(0, n, 8) { print(\"\", n - 1 - j - c); }", "no"},
    {"for j in range(n, i, -1) { print(\"\", j - i - 1); }", "yes"},
    {"for j in range(n, i, s) { print(\"\", j - i - 1); }", "no"},
    {"for j in range(cdiv(n, 48)) { print(\"\", n - 1 - 48 * j); }", "yes"},
    {"print(\"\", i + min(max(m, i) - i, m - i) - m);", "yes"},
    {"print(\"\", n - min(n, s) + max(m, s) - s);", "yes"},
    {"print(\"\", min(n, s) - s);", "no"},
    {"print(\"\", m - 1 - s % m);", "yes"},
    {"print(\"\", n - 1 - s % n);", "no"},
    {"print(\"\", s - (s as i64) // 3 * 3);", "yes"},
    {"print(\"\", s - cdiv(s as i64, 3) * 3);", "no"},
};

#define ROWS "-1 c0, 1 symbol, -16 bid, -1"
#define COLUMNS "-1 c1, 1 symbol, -1"
#define STORE(value) "store(y[i +: 16, :16], " value ");"

/* Of `a`. */
static const Case demands[] = {
    {STORE("a + 1"), ROWS " and " COLUMNS},
    {STORE("a - max(a, axis = 1, keepdims = true)"), ROWS},
    {STORE("cumsum(a, axis = 0)"), COLUMNS},
    {STORE("mma(a, zeros([16, 16]))"), ROWS},
    {STORE("mma(zeros([16, 16]), a)"), COLUMNS},
    {STORE("transpose(a)"), "-1 c1, 1 symbol, -16 bid, -1 and -1 c0, 1 symbol, -1"},
    {STORE("a + transpose(a)"), ""},
    {STORE("sum(where(c < 5, a, 0))"), "-1 c1, 4"},
    {STORE("a") "assert(a > 0, \"why\");", ""},
    {"var u = a; for j in range(n) { u += 1; }" STORE("u"), ROWS " and " COLUMNS},
    {"var u = a; for j in range(n) { u = u[::-1]; }" STORE("u"), COLUMNS},
    {"var u = a; for j in range(n) { store(y[i +: 16, j +: 16], u); u += 1; }", ROWS},
};
/* clang-format on */

static void put_affine(Text *out, const Affine *a)
{
    const char *comma = "";
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (a->steps[axis]) {
            text_printf(out, "%s%lld c%d", comma, (long long)a->steps[axis], axis);
            comma = ", ";
        }
    for (const Summand *s = a->summands; s < a->summands + a->count; s++, comma = ", ")
        text_printf(out, "%s%lld %s", comma, (long long)s->factor, op_info[s->atom->op->code].name);
    if (a->constant)
        text_printf(out, "%s%lld", comma, (long long)a->constant);
}

static void put_conditions(Text *out, const Conditions *conditions)
{
    for (int i = 0; i < conditions->count; i++) {
        text_put(out, i ? " and " : "");
        put_affine(out, conditions->items[i]);
    }
}

static const Op *find_op(const Block *block, OpCode code)
{
    EACH_OP(op, block) {
        const Op *found = op->code == code  ? op
                          : op->block_count ? find_op(op->blocks[0], code)
                                            : NULL;
        if (found)
            return found;
    }
    return NULL;
}

static Value *printed(const Indices *x)
{
    return find_op(x->f->body, OP_PRINT)->args[0];
}

static void describe_form(Text *out, Indices *x)
{
    Form form = exact_form(x, printed(x));
    if (form.affine.unknown) {
        text_put(out, "?");
        return;
    }
    put_affine(out, &form.affine);
    text_put(out, form.provisos.count ? " if " : "");
    put_conditions(out, &form.provisos);
}

static void describe_mask(Text *out, Indices *x)
{
    Conditions conditions = {0};
    bool complete = add_mask_conditions(x, &conditions, printed(x), false);
    put_conditions(out, &conditions);
    text_put(out, complete ? "" : " and more");
}

static void describe_sign(Text *out, Indices *x)
{
    Value *value = printed(x);
    text_put(out, proves(x, form_of(x, value)->affine, value->type.shape, NULL) ? "yes" : "no");
}

static void describe_demand(Text *out, Indices *x)
{
    put_conditions(out, demand_of(x, find_op(x->f->body, OP_LOAD)->results[0]));
}

typedef struct {
    const Case *item;
    void (*describe)(Text *, Indices *);
} Job;

static void check_case(Context *c, void *data)
{
    const Job *job = data;
    const char *text = format_string(c, frame, job->item->body);
    Program *program = parse_program(c, source_new(c, "k.tile", text, (uint32_t)strlen(text), 0));
    Function *f = elaborate(c, list_variants(c, program->kernels, NULL, 0, NULL).items);
    optimize(f);
    Facts facts = {.symbols = {{.fits_i32 = true}, {.multiple_log2 = 4, .fits_i32 = true}}};
    Indices x = analyze_indices(f, &facts);
    Text out = {.c = c};
    text_put(&out, "");
    job->describe(&out, &x);
    if (strcmp(out.data, job->item->expected) != 0)
        fail_internal(c, "`%s`, not `%s`", out.data, job->item->expected);
}

static void check_cases(const Case *cases, int count, void (*describe)(Text *, Indices *))
{
    int failures = 0;
    for (int i = 0; i < count; i++) {
        Context c = {0};
        if (protect(&c, check_case, &(Job){&cases[i], describe}) != FAILURE_NONE) {
            print_error("%s\n%s", cases[i].body, c.message);
            failures++;
        }
        arena_release(&c.arena);
    }
    assert_int_equal(failures, 0);
}

TEST(forms_of_indices)
{
    check_cases(forms, COUNT_OF(forms), describe_form);
}

TEST(conditions_of_masks)
{
    check_cases(masks, COUNT_OF(masks), describe_mask);
}

TEST(proofs)
{
    check_cases(signs, COUNT_OF(signs), describe_sign);
}

TEST(elements_that_matter)
{
    check_cases(demands, COUNT_OF(demands), describe_demand);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forms_of_indices),
        cmocka_unit_test(conditions_of_masks),
        cmocka_unit_test(proofs),
        cmocka_unit_test(elements_that_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
