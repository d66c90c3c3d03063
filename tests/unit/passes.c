/* Each case is a kernel's body, and how many of some op are left in it after the passes. Each also
 * runs on the interpreter before and after, and must give the same numbers. */
#include "ir/passes.h"
#include "frontend/frontend.h"
#include "ir/builder.h"
#include "ir/interpreter.h"
#include "tests/unit/unit.h"

#include <math.h>

enum { ROWS = 16, COLUMNS = 16, SIZE = ROWS * COLUMNS };

static const char *const frame =
    "kernel k(x: f32[m, n], y: inout f32[m, n], s: i32) require(n <= 64) grid(cdiv(m, 16)) {"
    "    let a = load(x[:16, :16]); let r = load(x[:16, :1]); let o = y[:16, :16]; %s }";

typedef struct {
    const char *body;
    const char *pattern; /* in the printed IR */
    int count;
} Case;

/* clang-format off */
static const Case optimized[] = {
    /* duplicates */
    {"store(o, maximum(abs(a), r) - maximum(r, abs(a)) * a);", "= max ", 1},
    {"store(o, a); store(o, load(o) + 1); store(o, load(o) + 1);", "= load y", 2},
    {"if s > 9 { store(o, abs(a)); } store(o, abs(a));", "= abs ", 2},
    {"store(o, abs(a)); if s > 1 { store(o, abs(a) + 1); }", "= abs ", 1},
    /* dead code */
    {"store(o, a);", "= load ", 1},
    {"var u, v = a, a; for i in range(s) { u = abs(u); v += 1; } store(o, v);", "= abs ", 0},
    {"var u, v = a, a; for i in range(s) { v += u; u = abs(u); } store(o, v);", "= abs ", 1},
    {"var u, v = a, a; if s > 1 { u = abs(u); v += 1; } store(o, v);", "= abs ", 0},
    {"var i = 0; while i < s { i += 1; }", "while ", 0},
    {"atomic_add(o, a);", "= atomic ", 1},
    /* simplifying */
    {"var u = a; for i in range(4, 2) { u += 1; } store(o, u);", "for ", 0},
    {"store(o, a, mask = s - s != 0);", "store ", 0},
    {"store(o, a, mask = abs(s) == abs(s));", ", mask", 0},
    {"store(o, a + 0.0);", "= add ", 1},
    {"store(o, transpose(transpose(a)));", "= permute ", 0},
    /* broadcasts */
    {"store(o, abs(broadcast(r, [16, 16])));", "f32[16, 1] = abs ", 1},
    {"store(o, abs(transpose(broadcast(r, [16, 16]))));", "f32[1, 16] = abs ", 1},
    {"store(o, reshape(abs(reshape(broadcast(r, [16, 16]), [4, 4, 2, 8])), [16, 16]));",
     "f32[4, 4, 1, 1] = abs ", 1},
    {"store(o, reshape(abs(reshape(broadcast(r, [16, 16]), [8, 32])), [16, 16]));",
     "f32[8, 32] = abs ", 1},
    {"store(y[:8, :4], abs(broadcast(r, [16, 16])[1::2, 3:7]));", "f32[8, 1] = abs ", 1},
    /* quotients that stay one product an element */
    {"store(o, exp(a) / where(r > 0, 4, 0));", "f32[16, 1] = div ", 1},
    {"store(o, (exp(a) / where(r > 0, pos_inf, -0.5)) as e4m3);", "f32[16, 16] = mul ", 1},
    {"store(o, floor(a / 8));", "= div", 0},
    {"let t = a / (s - 1); store(o, exp(t - max(t)));", "= div_rn ", 0},
    {"store(o, exp((a - max(a)) / (s - 1)));", "= div_rn ", 0},
    {"store(o, exp(mma(a, a) / (s + 1) - r));", "= div_rn ", 0},
    {"let t = mma(a, a) / (s + 1); let m = max(t); let e = exp(t - where(m == neg_inf, 0, m));"
     " store(o, e * where(sum(e) == 0, 1, 2));", "= div_rn ", 0},
    /* quotients that are corrected, with one division a row */
    {"store(o, (a / r) as e4m3);", "f32[16, 1] = div_rn ", 1},
    {"store(o, round(a / r * 127) as i8);", "f32[16, 1] = div_rn ", 1},
    {"store(o, exp(a) / r > 1);", "f32[16, 1] = div_rn ", 1},
    {"store(o, a / 41);", "= div", 0},
    /* quotients that are divided one by one */
    {"store(o, a / 1e-40);", "f32[16, 16] = div_rn ", 1},
    {"store(o, a / r < a);", "f32[16, 16] = div_rn ", 1},
    {"store(o, div_rn(a, r));", "f32[16, 16] = div_rn ", 1},
    /* sums */
    {"store(o, a * r + a);", "= fma ", 1},
    {"store(o, (a * 0.5 - 3) * a + 1);", "= fma ", 2},
    {"store(o, (1 - a * a) * (a * r - a));", "= fma ", 2},
    {"var u = zeros([16, 16]); for i in range(s) { u += a * r; } store(o, u);", "= fma ", 1},
    {"var u = zeros([16, 16]); for i in static_range(3) { u += (a + i) * r; } store(o, u);", "= fma ", 3},
    {"var u = zeros([16, 16]); for i in range(s) { store(o, a * r + u); u = -a * r; }", "= fma ", 0},
    {"store(o, (a as bf16) * (r as f16) + r);", "= fma ", 1},
    {"store(o, (a as bf16) * r + max(a));", "= fma ", 0},
    {"store(o, a * a + r);", "= fma ", 0},
    {"store(o, a * r + 1e30);", "= fma ", 0},
    {"store(o, floor(a * r + 0.5));", "= fma ", 0},
    {"store(o, exp(a * r + 1));", "= fma ", 0},
    {"store(o, sqrt(1 - a * r));", "= fma ", 0},
    {"let t = a * r; store(o, t - max(t));", "= fma ", 0},
    {"store(o, a * r - max(a * r));", "= fma ", 0},
    {"store(o, mma(a, a) + a);", "= add ", 0},
    {"store(o, mma(a, a) + r);", "= add ", 1},
    {"let t = mma(a, a); store(o, (t + a) * t);", "= add ", 1},
};

/* With extents that are small multiples of 16. */
static const Case specialized[] = {
    {"if n % 8 == 0 { store(o, a); } else { store(o, abs(a)); }", "= abs ", 0},
    {"if n % 32 == 0 { store(o, a); } else { store(o, abs(a)); }", "= abs ", 1},
    {"store(o, min(n, 64) + max(bid(0), 0));", "= min ", 0},
    {"store(o, min(n, 48));", "= min ", 1},
    {"store(o, bid(0) * 16 < 1 << 30);", "= lt ", 0},
    {"for i in range(0, n, 4) { store(o, i & 3); }", "= and ", 0},
    {"for i in range(s % 8, n, 4) { store(o, i & 3); }", "= and ", 1},
    {"for i in range(n, 0, s - 5) { store(o, i > 0); }", "= lt ", 0},
    {"var i = 0; while i < n { store(o, i % 8); i += 8; }", "= mod ", 0},
    {"var i = 0; while i < n { store(o, i % 8); i += i + 1; }", "= mod ", 1},
    {"store(o, argmax(a, axis = 1) % 17);", "= mod ", 0},
    {"store(o, sum(arange(16)) % 16);", "= mod ", 1},
    {"store(o, s + 1 > s);", "= lt ", 1},
    {"for j in range(0, n, 16) { store(o, j + arange(16) < n); }", "= lt ", 0},
    {"for j in range(0, n, 8) { store(o, j + arange(16) < n); }", "= lt ", 1},
    /* inductions */
    {"var i = 0; while i < n { store(y[i, :16], i); i += 3; }", "while ", 0},
    {"var i = n; while i >= 0 { store(y[i, :16], i); i -= 3; } store(y[0, 0], i);", "while ", 0},
    {"var i = s % 4; while i < 9 { store(y[i, :16], i); i += s % 4 + 1; }", "while ", 0},
    {"var i = s - 2; while i < s { store(o, i); i += 2; }", "while ", 1},
    {"var i = 0; while i < n { store(y[i, :16], i); i += 1 + i; }", "while ", 1},
    {"var i, j = 0, 9; while i < j { store(y[i, :16], j); i += 1; j -= 1; }", "while ", 1},
    {"var i = 20; while i != 5 and s < 9 or i == 20 { store(o, i); i -= 1; }", "while ", 1},
    {"var i = arange(4); for j in range(3) { store(y[j, i], 7); i += 4; }", "= iota", 0},
    {"var i = arange(2); for j in range(2) { for l in range(0, 9, 4) { store(y[j, i], l); i += 2; } }",
     "= iota", 0},
    {"var i = s; for j in range(14, 0, -3) { store(y[j, :16], i); i -= s * 5; }", "yield", 0},
    {"var i = arange(4); for j in range(3) { store(y[j, i], 7); if j < s { i += 4; } }", "= iota", 0},
    {"var i = 0; for j in range(3) { store(o, i % 4); if j < s { i += 4; } }", "= mod ", 0},
    {"var i, l = 0, 0; for j in range(3) { store(o, i % 4); i, l = l, l + 2; }", "= mod ", 1},
    {"for t in range(cdiv(n - 3, 4)) { store(y[t * 4, :16], (t as i32) * 8 + 1); }", "= ceildiv ", 1},
    {"for t in range((n - 3) // 3) { store(y[t * 3, :16], t); }", "= floordiv ", 2},
    /* windows */
    {"store(y[0, :16], load(x[1, s + arange(16)]));", "= iota", 0},
    {"store(y[0, :16], load(x[1, s + arange(16, i32)]));", "= iota", 0},
    {"store(y[0, :16], load(x[1, s:][(s as u32) + arange(16, u32)]));", "= iota", 1},
    {"store(o, load(x[arange(16)[none, :], (arange(16) - s)[:, none]]));", "= iota", 0},
    {"store(y[0, :16], load(x[arange(16), arange(16)]));", "= iota", 1},
    {"store(y[0, :8], load(x[1, arange(8) + arange(8)]));", "= iota", 1},
    {"store(o, load(x[1, broadcast(arange(16), [16, 16])]));", "= iota", 1},
    {"let i = s + arange(16); store(y[0, i], load(x[1, i]), mask = i < n - 5);", ", mask", 0},
    {"store(y[s +: 16, :16], a, mask = (arange(16) < s)[:, none] & (arange(16) < n));", ", mask", 0},
    {"store(o, a + 1, mask = (a > 0) & (arange(16)[:, none] < s));", "= and ", 0},
    {"store(o, a + 1, mask = arange(16) + s < 9);", ", mask", 0},
    {"store(o, a + 1, mask = 3 * arange(16) >= s and 20 - 2 * arange(16) > s);", ", mask", 0},
    {"store(o, a + 1, mask = arange(16, i32) + s < 9 and arange(16)[:, none] > 1);", ", mask", 1},
    {"store(o, a + 1, mask = arange(16) < arange(16)[:, none]);", ", mask", 1},
    {"store(o, load(x[3:, :n][:16, 1 +: 16]));", "..", 0},
    {"store(o, load(x[3:, :n - 1][:16, 1 +: 16]));", "..", 1},
    {"store(o, load(x[3:][s +: 16, :16]));", "..", 1},
    /* wrapping that does not matter */
    {"store(y[4 +: 16, :16], load(x[(4 + arange(16)) % m, :16]));", "= mod ", 0},
    {"store(y[3 +: 16, :16], load(x[(4 + arange(16)) % m, :16]));", "= mod ", 1},
    {"store(y[s +: 16, :16], load(x[clamp(s + arange(16), 0, m - 1), :16]));", "= iota", 0},
    {"let t = load(x[(4 + arange(16)) % m, :16]); store(y[4 +: 16, :16], mma(t, a));", "= mod ", 0},
    {"let t = load(x[(4 + arange(16)) % m, :16]); store(y[4 +: 16, :16], mma(a, t));", "= mod ", 1},
    {"store(y[minimum(4 + arange(16), m - 1), :16], 5);", "= iota", 0},
    {"store(y[minimum(s + arange(16), m - 1), :16], 5);", "= iota", 1},
    {"store(y[where(4 + arange(16) < m, 4 + arange(16), m - 1), :16], 5);", "= iota", 0},
    {"store(y[where(4 + arange(16) < m, 4 + arange(16), m - 2), :16], 5);", "= iota", 1},
    {"store(y[where(arange(16) < s, arange(16), -1), :16], a + 1);", "= iota", 0},
    {"let i = 4 + arange(16); store(y[i, :16], load(x[i - i // m * m, :16]));", "= iota", 0},
    {"let i = 4 + arange(16); store(y[i, :16], load(x[i * (i < m), :16]));", "= iota", 0},
    {"let i = reshape(arange(256), [16, 16]); store(o, load(x[i % 16, i >> 4]));", "= iota", 0},
    {"store(o, (s + arange(16)) % m < m and minimum(arange(16), n - 1) < n);", "= lt ", 0},
    {"store(o, (s + arange(16)) % n < n and minimum(arange(16), n) < n);", "= lt ", 2},
    {"let i = arange(16) + 3; store(o, in_bounds(x[0, minimum(i, n - 1)]) and i < n);", "= min ", 0},
    {"let i = arange(16) + 3; store(o, in_bounds(x[0, minimum(i, n - 1)]) or i < n);", "= min ", 1},
    /* padding */
    {"store(o, where(arange(16) < s, transpose(load(x[3 +: 16, :16])), 0));", "= select ", 0},
    {"store(o, where(arange(16) < s, load(x[:16, :16]), 7));", "= select ", 0},
    {"store(o, where(arange(16) < s, load(x[3 +: 16, :16]), 7));", "= select ", 1},
    {"let t = load(o); store(o, 1); store(o, where(arange(16) < s, t, 0));", "= select ", 1},
    {"store(o, where(arange(16) + 3 < n, abs(load(x[:16, 3 +: 16])), 7));", "= inside ", 1},
    {"store(o, load(x[:16, minimum(arange(16) + 3, 9)]));", "= load x", 2},
    /* bases */
    {"store(o, load(x[(s * 16 + arange(16, i32)) % m, :16]));", "= iota", 0},
    {"store(o, load(x[(s * 8 + arange(16)) % m, :16]));", "= iota", 1},
    {"store(o, load(x[((s as i64) * 8 + arange(16)) % m, :16]));", ": i64 = mod ", 1},
    {"store(o, arange(16) + 5 <= (r as i64) * s);", "i32[16, 1] = convert ", 1},
};
/* clang-format on */

static void run(Context *c, const Function *f, int32_t s, float *y)
{
    static float x[SIZE];
    for (int i = 0; i < SIZE; i++)
        x[i] = y[i] = (float)(i * 7 % 11 - 5);
    Argument args[] = {
        {true, ELEM_F32, 2, (uintptr_t)x, {ROWS, COLUMNS}, .strides = {COLUMNS, 1}},
        {true, ELEM_F32, 2, (uintptr_t)y, {ROWS, COLUMNS}, .strides = {COLUMNS, 1}},
        {.given = true, .elem = ELEM_I32, .bits = (Bits)s},
    };
    interpret(c, f, &(Call){args, {ROWS, COLUMNS}, {1, 1, 1}, .num_sms = 1}, &(Observer){0});
}

typedef struct {
    const Case *item;
    const Facts *facts;
} Job;

static void check_case(Context *c, void *data)
{
    const Job *job = data;
    const char *text = format_string(c, frame, job->item->body);
    Program *program = parse_program(c, source_new(c, "k.tile", text, (uint32_t)strlen(text), 0));
    Function *plain = elaborate(c, list_variants(c, program->kernels, NULL, 0, NULL).items);
    Function *f = ir_clone(c, plain);
    optimize(f);
    choose_roundings(f, false);
    if (job->facts)
        specialize(f, job->facts);

    int count = 0;
    for (const char *at = ir_print(f); (at = strstr(at, job->item->pattern)); at++)
        count++;
    if (count != job->item->count)
        fail_internal(c, "%d of `%s` in\n%s", count, job->item->pattern, ir_print(f));
    const int32_t scalars[] = {3, -5, INT32_MAX - 4, INT32_MIN + 7};
    for (int trial = 0; trial < (job->facts ? COUNT_OF(scalars) : 1); trial++) {
        float before[SIZE];
        float after[SIZE];
        run(c, plain, scalars[trial], before);
        run(c, f, scalars[trial], after);
        for (int i = 0; i < SIZE; i++)
            CHECK(c, before[i] == after[i] || (isnan(before[i]) && isnan(after[i])));
    }
}

static void check_cases(const Case *cases, int count, const Facts *facts)
{
    int failures = 0;
    for (int i = 0; i < count; i++) {
        Context c = {0};
        if (protect(&c, check_case, &(Job){&cases[i], facts}) != FAILURE_NONE) {
            print_error("%s\n%s", cases[i].body, c.message);
            failures++;
        }
        arena_release(&c.arena);
    }
    assert_int_equal(failures, 0);
}

TEST(optimizing)
{
    check_cases(optimized, COUNT_OF(optimized), NULL);
}

TEST(specializing)
{
    Facts facts = {.arrays = {{.unit_axis = 2}},
                   .symbols = {{.multiple_log2 = 4, .fits_i32 = true},
                               {.multiple_log2 = 4, .fits_i32 = true}}};
    check_cases(specialized, COUNT_OF(specialized), &facts);
}

static void use_before_definition(Context *c, __attribute__((unused)) void *data)
{
    Function *f = ir_function(c, &(Signature){.kernel = "k"}, (Loc){0});
    Builder b = {.f = f, .block = f->body};
    Value *sms = f->grid[0] = f->grid[1] = f->grid[2] = ir_leaf(&b, OP_NUM_SMS, ELEM_I64, 0);
    ir_unary(&b, OP_NEG, sms);
    ir_move(&b, sms->op);
    ir_yield(&b, NULL, 0);
    ir_verify(f, "a bad pass");
}

TEST(the_verifier_names_the_stage_and_the_op)
{
    Context c = {0};
    assert_int_equal(protect(&c, use_before_definition, NULL), FAILURE_INTERNAL);
    assert_non_null(strstr(c.message, "after a bad pass"));
    assert_non_null(strstr(c.message, "%1: i64 = neg %0"));
    arena_release(&c.arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(optimizing),
        cmocka_unit_test(specializing),
        cmocka_unit_test(the_verifier_names_the_stage_and_the_op),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
