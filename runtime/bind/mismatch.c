/* Why no variant fits. The variants that got furthest through the checks are the ones that the
 * caller meant, so the message is about those, and lists what they would take:
 *
 *     require(s <= TS) does not hold: s = 300000, and TS is one of 1024, 4096
 *     passed: (input: bf16[4, 300000], output: bf16[4, 300000])
 *     wanted: (input: bf16[b, s], output: out bf16[b, s]) */
#include "runtime/module.h"

#include "runtime/formatting.h"

#include <ctype.h>
#include <inttypes.h>

typedef struct {
    KernelVariant *const *variants;
    int count;
    Arguments *arguments;
    Call call;
    const Signature *signature; /* of the first variant that got furthest */
    Mismatch furthest;
    TileError *error;
} Inquiry;

static int64_t progress(Mismatch mismatch)
{
    /* Variants number their requirements differently, as static ones are folded away. */
    int index = mismatch.kind == MISMATCH_REQUIRE ? 0 : mismatch.index;
    return ((int64_t)mismatch.kind * MAX_PARAMS + index) * MAX_RANK + mismatch.axis;
}

static Mismatch try_variant(Inquiry *q, int index)
{
    return bind_arguments(q->variants[index]->signature, q->arguments, &q->call);
}

static const char *add_number(TextBuffer *buffer, const TileArg *number)
{
    if (number->kind == TILE_ARG_FLOAT)
        return buffer_printf(buffer, "%g", number->value.f);
    if (number->kind == TILE_ARG_INT)
        return buffer_printf(buffer, "%" PRId64, number->value.i);
    return buffer_printf(buffer, "%" PRIu64, number->value.u);
}

static const char *add_passed(TextBuffer *buffer, const Arguments *arguments, int index)
{
    if (!arguments->args[index].given)
        return buffer_printf(buffer, "none");
    if (arguments->params[index].kind == TILE_PARAM_SCALAR)
        return add_number(buffer, &arguments->passed[index]);
    return format_passed(buffer, &arguments->passed[index]);
}

/* What the variants that got as far would take in this place. */
static const char *add_wanted(TextBuffer *buffer, Inquiry *q)
{
    for (int i = 0; i < q->count; i++) {
        Mismatch mismatch = try_variant(q, i);
        if (progress(mismatch) != progress(q->furthest))
            continue;
        const Param *param = &q->variants[i]->signature->params[mismatch.index];
        buffer_add_once(buffer, mismatch.kind == MISMATCH_EXTENT
                                    ? buffer_printf(&(TextBuffer){0}, "%" PRId64, mismatch.expected)
                                    : elem_info[param->elem].name);
    }
    return strchr(buffer->text, ',') ? "one of " : "";
}

static void explain_param(Inquiry *q)
{
    Mismatch mismatch = q->furthest;
    const Param *param = &q->signature->params[mismatch.index];
    const Argument *arg = &q->arguments->args[mismatch.index];
    const char *declared = param->extents[mismatch.axis].text;
    TextBuffer passed = {0}, wanted = {0}, axis_name = {0};
    int axis = mismatch.axis - param->list; /* -1 for a list's length */
    bool is_batch = param->batched && axis == 0, is_member = param->list && arg->given && axis >= 0;
    const TileArg *array = is_member ? array_at(q->arguments, mismatch.index, mismatch.member)
                                     : &q->arguments->passed[mismatch.index];
    if (param->batched && arg->given && axis > 0)
        axis += array->rank - param->rank + param->list;
    if (is_member)
        error_append(q->error, "`%s` is %s, but ",
                     name_at(&(TextBuffer){0}, q->arguments, mismatch.index, mismatch.member),
                     format_passed(&passed, array));
    else
        error_append(q->error, "`%s` is %s, but ", param->name,
                     add_passed(&passed, q->arguments, mismatch.index));
    const char *place = axis < 0 ? "its length" : buffer_printf(&axis_name, "axis %d", axis);
    if (mismatch.kind == MISMATCH_PRESENCE) {
        error_append(q->error, "no variant was compiled %s it", arg->given ? "with" : "without");
    } else if (mismatch.kind == MISMATCH_FORM) {
        error_append(q->error, "%s must be %s, for a whole `%s` that is 0 or more", place, declared,
                     q->signature->symbols[mismatch.symbol]);
    } else if (mismatch.kind == MISMATCH_UNKNOWN) {
        error_append(q->error,
                     "its extent `%s` does not follow from the other arguments: pass the array",
                     declared);
    } else if (mismatch.kind == MISMATCH_OVERFLOW) {
        error_append(q->error, "its extent `%s` overflows", declared);
    } else if (mismatch.kind == MISMATCH_NEGATIVE) {
        error_append(q->error, "its extent `%s` would be %" PRId64, declared, mismatch.expected);
    } else {
        const char *several = add_wanted(&wanted, q);
        if (mismatch.kind == MISMATCH_EXTENT && is_batch)
            error_append(q->error, "the product of its leading axes, `...%s`, must be %s%s",
                         declared, several, wanted.text);
        else if (mismatch.kind == MISMATCH_EXTENT)
            error_append(q->error, "%s, declared as `%s`, must be %s%s", place, declared, several,
                         wanted.text);
        else if (mismatch.kind == MISMATCH_TYPE)
            error_append(q->error, "its element type must be %s%s", several, wanted.text);
        else
            error_append(q->error, "must be an integer that fits %s%s", several, wanted.text);
    }
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

static bool mentions(const char *text, const char *name)
{
    for (const char *at = text; *name && (at = strstr(at, name)); at++)
        if ((at == text || !is_word_character(at[-1])) && !is_word_character(at[strlen(name)]))
            return true;
    return false;
}

/* The requirement that stops this variant; NULL if it does not get that far. */
static const Requirement *failed_requirement(Inquiry *q, int index)
{
    Mismatch mismatch = try_variant(q, index);
    const Signature *signature = q->variants[index]->signature;
    return mismatch.kind == MISMATCH_REQUIRE ? &signature->requirements[mismatch.index] : NULL;
}

static bool is_stopped_by(Inquiry *q, int index, const char *text)
{
    const Requirement *requirement = failed_requirement(q, index);
    return requirement && strcmp(requirement->text, text) == 0;
}

/* The first given array that has this symbol among its extents. */
static const char *declarer_of(const Signature *signature, int symbol)
{
    for (int i = 0; i < signature->param_count; i++)
        for (int axis = 0; !signature->params[i].absent && axis < signature->params[i].rank; axis++)
            if (signature->params[i].extents[axis].symbol == symbol)
                return signature->params[i].name;
    return NULL;
}

static void add_inputs(TextBuffer *values, Inquiry *q, const Signature *signature, int term)
{
    uint64_t symbols = 0, scalars = 0;
    term_inputs(signature, term, &symbols, &scalars);
    for (int i = 0; i < signature->symbol_count; i++) {
        if (!(symbols >> i & 1))
            continue;
        buffer_printf(values, "; %s = %" PRId64, signature->symbols[i], q->call.symbols[i]);
        if (declarer_of(signature, i))
            buffer_printf(values, " (from `%s`)", declarer_of(signature, i));
    }
    for (int i = 0; i < signature->param_count; i++)
        if (scalars >> i & 1 && q->arguments->args[i].given)
            buffer_printf(values, "; %s = %s", signature->params[i].name,
                          add_passed(&(TextBuffer){0}, q->arguments, i));
}

static void explain_requirement(Inquiry *q, int first)
{
    const Signature *signature = q->variants[first]->signature;
    const Requirement *requirement = failed_requirement(q, first);
    TextBuffer values = {0};
    add_inputs(&values, q, signature, requirement->term);
    error_append(q->error, "require(%s) does not hold", requirement->text);
    error_append(q->error, "%s%s", values.length ? ":" : "", values.text + (values.length > 0));
    for (int s = 0; s < signature->static_count; s++) {
        TextBuffer choices = {0};
        if (!mentions(requirement->text, signature->statics[s].name))
            continue;
        for (int i = first; i < q->count; i++)
            if (is_stopped_by(q, i, requirement->text))
                buffer_add_once(&choices, q->variants[i]->signature->statics[s].text);
        error_append(q->error, "; %s %s %s", signature->statics[s].name,
                     strchr(choices.text, ',') ? "is one of" : "=", choices.text);
    }
    if (requirement->why)
        error_append(q->error, "\n%s", requirement->why);
}

static void explain_requirements(Inquiry *q)
{
    const char *told[4];
    int count = 0;
    for (int i = 0; i < q->count && count < COUNT_OF(told); i++) {
        const Requirement *requirement = failed_requirement(q, i);
        for (int j = 0; requirement && j < count; j++)
            if (strcmp(told[j], requirement->text) == 0)
                requirement = NULL;
        if (!requirement)
            continue;
        error_append(q->error, "%s", count ? "\n" : "");
        told[count++] = requirement->text;
        explain_requirement(q, i);
    }
}

TileStatus explain_mismatch(KernelVariant *const *variants, int count, Arguments *arguments,
                            int num_sms, TileError *error)
{
    Inquiry q = {variants, count, arguments, .call.num_sms = num_sms, .error = error};
    for (int i = 0; i < count; i++) {
        Mismatch mismatch = try_variant(&q, i);
        if (progress(mismatch) > progress(q.furthest)) {
            q.furthest = mismatch;
            q.signature = variants[i]->signature;
        }
    }
    error_set(error, TILE_ERROR_ARGUMENT, "%s", "");
    if (q.furthest.kind == MISMATCH_REQUIRE)
        explain_requirements(&q);
    else
        explain_param(&q);
    error_append(error, "\npassed: (");
    for (int i = 0; i < arguments->count; i++)
        error_append(error, "%s%s: %s", i ? ", " : "", arguments->params[i].name,
                     add_passed(&(TextBuffer){0}, arguments, i));
    error_append(error, ")\nwanted: %s", format_params(&(TextBuffer){0}, q.signature));
    return TILE_ERROR_ARGUMENT;
}

TileStatus explain_missing_entry(const TileModule *module, const Limits *limits,
                                 const Choice *choice, const Arguments *arguments, TileError *error)
{
    const KernelVariant *variant = choice->variant;
    if (variant->has_newer_entries || variant->entry_count == 0)
        return error_set(error, TILE_ERROR_MODULE,
                         "%s has no entry for these arguments that tilec %s can read\n"
                         "update tilec, or compile the module again from its source",
                         module->name, tile_version());
    const Entry *widest = &variant->entries[variant->entry_count - 1];
    TextBuffer why = {0};
    facts_hold(&widest->facts, variant->signature, arguments, &choice->call, &why);
    return error_set(error, TILE_ERROR_ARGUMENT,
                     "%s has no entry for these arguments, as %s\n"
                     "code for such calls did not fit %s; the most general entry, %s, assumes %s\n"
                     "pass such arrays, or use smaller tiles",
                     module->name, why.text, best_part(module, limits)->arch.name, widest->name,
                     format_facts(&(TextBuffer){0}, variant->signature, &widest->facts));
}

TileStatus report_assert(const char *kernel, const AssertSite *site, const int64_t block[3],
                         TileError *error)
{
    return error_set(error, TILE_ERROR_ASSERT,
                     "%s:%d: assertion failed in block (%" PRId64 ", %" PRId64 ", %" PRId64
                     ") of %s: %s",
                     site->file, site->line, block[0], block[1], block[2], kernel, site->why);
}
