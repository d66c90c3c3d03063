/* An element matches when |result - expected| <= atol + rtol * |expected|. NaN matches NaN alone,
 * and an infinity itself alone. The worst element is the one furthest beyond its tolerance. */
#include "cli/results.h"

#include <math.h>
#include <stdio.h>

/* One or two units in the last place, as two right answers may round apart; integers are exact. */
static const Tolerance default_tolerances[ELEM_COUNT] = {
    [ELEM_F32] = {1e-4, 1e-5},     [ELEM_F16] = {2e-3, 1e-5},     [ELEM_BF16] = {1.6e-2, 1e-5},
    [ELEM_E4M3] = {0.125, 0x1p-9}, [ELEM_E5M2] = {0.25, 0x1p-16}, [ELEM_E2M1] = {0.25, 0.5},
    [ELEM_E8M0] = {0, 0},          [ELEM_F64] = {1e-12, 1e-12},
};

/* A long double holds every 64-bit integer, which a double does not. */
static long double exact_number(const Tensor *tensor, size_t index)
{
    Elem elem = tensor->elem;
    if (elem != ELEM_I64 && elem != ELEM_U64)
        return tensor_number(tensor, index);
    Bits bits = elem_load(elem, tensor->data + index * sizeof bits);
    return elem == ELEM_I64 ? (long double)(int64_t)bits : (long double)bits;
}

/* Positive for a mismatch. */
static long double excess(long double result, long double expected, Tolerance tolerance)
{
    if (result == expected || (isnan(result) && isnan(expected)))
        return 0;
    if (!isfinite(result) || !isfinite(expected))
        return INFINITY;
    return fabsl(result - expected) - (tolerance.absolute + tolerance.relative * fabsl(expected));
}

static const char *index_text(Context *c, const Shape *shape, size_t index)
{
    const char *text = "";
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        size_t extent = (size_t)shape->extents[axis];
        text = format_string(c, "%s%zu%s", axis ? ", " : "", index % extent, text);
        index /= extent;
    }
    return text;
}

bool compare_tensors(Context *c, const Tensor *result, const Tensor *expected, Tolerance tolerance,
                     const char *reference)
{
    if (tolerance.relative < 0)
        tolerance.relative = default_tolerances[result->elem].relative;
    if (tolerance.absolute < 0)
        tolerance.absolute = default_tolerances[result->elem].absolute;
    size_t mismatches = 0, worst = 0;
    long double worst_excess = 0;
    for (size_t i = 0; i < result->count; i++) {
        long double beyond = excess(exact_number(result, i), exact_number(expected, i), tolerance);
        mismatches += beyond > 0;
        if (beyond > worst_excess) {
            worst_excess = beyond;
            worst = i;
        }
    }
    fprintf(stderr, "%s: %zu mismatch%s in %zu elements against %s (rtol %g, atol %g)\n",
            result->name, mismatches, mismatches == 1 ? "" : "es", result->count, reference,
            tolerance.relative, tolerance.absolute);
    char got[NUMBER_SIZE], wanted[NUMBER_SIZE];
    if (mismatches)
        fprintf(stderr, "  worst at [%s]: got %s, expected %s\n",
                index_text(c, &result->shape, worst), element_text(got, result, worst),
                element_text(wanted, expected, worst));
    return mismatches == 0;
}
