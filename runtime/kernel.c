/* Kernel handles. A handle is a kernel of the module plus defines: from source they go to the front
 * end, and of a compiled module they select among the variants that it has. */
#include "runtime/module.h"

#include "runtime/formatting.h"
#include "runtime/internal.h"

#include <locale.h>
#include <stdlib.h>

TileStatus check_defines(const char *const *texts, size_t count, TileError *error)
{
    enum { MAX_DEFINES = 4096 };
    if (count && !texts)
        return error_set(error, TILE_ERROR_USAGE, "`defines` is NULL, but its count is %zu", count);
    if (count > MAX_DEFINES)
        return error_set(error, TILE_ERROR_USAGE, "there are %zu defines, and the limit is %d",
                         count, MAX_DEFINES);
    for (size_t i = 0; i < count; i++) {
        const char *equals = texts[i] ? strchr(texts[i], '=') : NULL;
        if (!equals || equals == texts[i] || !equals[1])
            return error_set(error, TILE_ERROR_USAGE,
                             "the define `%s` must have the form NAME=VALUE[,VALUE...]",
                             texts[i] ? texts[i] : "NULL");
    }
    return TILE_OK;
}

static const char *defined_values(Defines defines, const char *name)
{
    for (int i = defines.count - 1; i >= 0; i--)
        if (strcmp(defines.items[i].name, name) == 0)
            return defines.items[i].values;
    return NULL;
}

Defines add_defines(Context *c, Defines base, const char *const *texts, size_t count)
{
    Defines all = {.items = NEW_ARRAY(c, Define, base.count + count)};
    for (int i = 0; i < base.count; i++)
        all.items[all.count++] = base.items[i];
    for (size_t i = 0; i < count; i++) {
        char *name = format_string(c, "%s", texts[i]), *equals = strchr(name, '=');
        *equals = '\0';
        all.items[all.count++] = (Define){name, equals + 1};
    }
    return all;
}

/* Wide enough for every 64-bit integer where it matters; floats are compared as doubles. */
static bool parse_number(Context *c, const char *text, long double *number)
{
    char *end;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        unwind(c, FAILURE_MEMORY);
    locale_t chosen = uselocale(plain);
    *number = strtold(text, &end);
    uselocale(chosen);
    freelocale(plain);
    return end != text && !*end;
}

/* Whether `length` bytes of a define spell this value: 4096, 4_096 and 0x1000 all do. */
static bool spells(Context *c, const char *text, size_t length, const StaticValue *value)
{
    char plain[64];
    size_t count = 0;
    long double given, wanted;
    for (size_t i = 0; i < length && count < sizeof plain - 1; i++)
        if (text[i] != '_' && text[i] != ' ')
            plain[count++] = text[i];
    plain[count] = '\0';
    if (value->kind == STATIC_TYPE || value->kind == STATIC_BOOL)
        return strcmp(plain, value->text) == 0;
    return parse_number(c, plain, &given) && parse_number(c, value->text, &wanted) &&
           (value->kind == STATIC_INT ? given == wanted : (double)given == (double)wanted);
}

static bool is_among(Context *c, const StaticValue *value, const char *values)
{
    for (;; values++) {
        size_t length = strcspn(values, ",");
        if (spells(c, values, length, value))
            return true;
        values += length;
        if (!*values)
            return false;
    }
}

/* By the static parameters that have no bit in `ignored`. */
static bool is_selected(Context *c, const TileKernel *kernel, const Signature *signature,
                        uint64_t ignored)
{
    for (int i = 0; i < kernel->static_count; i++)
        if (kernel->statics[i].values && !(i < 64 && ignored >> i & 1) &&
            !is_among(c, &signature->statics[i], kernel->statics[i].values))
            return false;
    return true;
}

/* The parameter's type, if every variant that has it agrees. */
static TileType common_type(const VariantList *list, int index)
{
    Elem common = ELEM_COUNT;
    for (int i = 0; i < list->count; i++) {
        const Param *param = &list->items[i]->signature->params[index];
        if (param->absent)
            continue;
        if (common != ELEM_COUNT && common != param->elem)
            return TILE_NO_TYPE;
        common = param->elem;
    }
    return type_of_elem(common);
}

/* A compiled variant that lacks an optional array does not know its extents. */
static void set_extents(TileParam *param, const Param *known)
{
    for (int axis = 0; axis < known->rank; axis++) {
        const char **text = axis < known->list ? &param->list : &param->extents[axis - known->list];
        if (!*text || !known->absent)
            *text = known->absent ? "" : known->extents[axis].text;
    }
}

/* Any `auto` value is right, so a family that lacks the one asked for keeps all that it has. */
static VariantList *prefer_values(Context *c, TileKernel *kernel, VariantList *all)
{
    bool *is_as_asked = NEW_ARRAY(c, bool, all->count), is_any_other = false;
    bool family_has_it[MAX_VARIANTS] = {0};
    for (int i = 0; i < all->count; i++) {
        is_as_asked[i] = is_selected(c, kernel, all->items[i]->signature, 0);
        family_has_it[all->items[i]->family] |= is_as_asked[i];
        is_any_other |= !is_as_asked[i];
    }
    if (!is_any_other)
        return all;
    kernel->fallbacks = all;
    kernel->is_as_asked = is_as_asked;
    VariantList *list = NEW(c, VariantList);
    list->items = NEW_ARRAY(c, KernelVariant *, all->count);
    for (int i = 0; i < all->count; i++)
        if (is_as_asked[i] || !family_has_it[all->items[i]->family])
            list->items[list->count++] = all->items[i];
    return list;
}

static void select_variants(Context *c, TileKernel *kernel, const DescribedKernel *described)
{
    VariantList *list = NEW(c, VariantList);
    list->items = NEW_ARRAY(c, KernelVariant *, described->variant_count);
    for (int i = 0; i < described->variant_count; i++)
        if (is_selected(c, kernel, described->variants[i].signature,
                        described->variants[i].automatic))
            list->items[list->count++] = &described->variants[i];
    list = prefer_values(c, kernel, list);
    for (int i = 0; i < kernel->param_count; i++) {
        kernel->params[i].type = common_type(list, i);
        for (int j = 0; j < list->count; j++)
            set_extents(&kernel->params[i], &list->items[j]->signature->params[i]);
    }
    if (list->count) {
        kernel->compiled = list;
        use_variant_list(kernel, list);
    }
}

static void set_params(Context *c, TileKernel *kernel, const Param *params, int count)
{
    static const TileParamKind kinds[] = {[PARAM_SCALAR] = TILE_PARAM_SCALAR,
                                          [PARAM_IN] = TILE_PARAM_IN,
                                          [PARAM_OUT] = TILE_PARAM_OUT,
                                          [PARAM_INOUT] = TILE_PARAM_INOUT};
    kernel->param_count = count;
    kernel->params = NEW_ARRAY(c, TileParam, count);
    for (int i = 0; i < count; i++) {
        kernel->params[i] = (TileParam){.name = params[i].name,
                                        .kind = kinds[params[i].kind],
                                        .type = type_of_elem(params[i].elem),
                                        .rank = params[i].rank - params[i].list,
                                        .optional = params[i].optional,
                                        .batched = params[i].batched};
        set_extents(&kernel->params[i], &params[i]);
    }
}

/* A parameter's type is known too if a define gives it one value. */
static void define_types(TileKernel *kernel, const KernelOutline *outline)
{
    for (int i = 0; i < kernel->param_count; i++) {
        const char *value = defined_values(kernel->defines, outline->type_names[i]);
        if (value && kernel->params[i].type == TILE_NO_TYPE)
            kernel->params[i].type = type_of_elem(elem_named(value));
    }
}

static void find_autos(Context *c, TileKernel *kernel, const KernelOutline *outline)
{
    const Ladder *ladders = NULL;
    for (int i = 0; i < kernel->static_count; i++) {
        if (!(outline->automatic >> i & 1) || kernel->statics[i].values)
            continue;
        if (!ladders) {
            ladders = list_ladders(c, outline, kernel->defines.items, kernel->defines.count);
            kernel->autos = NEW_ARRAY(c, Auto, MAX_AUTOS);
        }
        kernel->autos[kernel->auto_count++] = (Auto){kernel->statics[i].name, ladders[i]};
    }
}

static void init_for_part(Context *c, TileKernel *kernel, TileModule *module, const Image *part,
                          int index, Defines defines)
{
    if (module->program && index < module->kernel_count)
        kernel->outline = &module->program->kernels[index];
    const KernelOutline *outline = kernel->outline;
    const DescribedKernel *described = outline ? NULL : &part->description.kernels[index];
    const Signature *first = outline ? NULL : described->variants[0].signature;
    kernel->module = module;
    kernel->part = part;
    kernel->index = index;
    kernel->defines = defines;
    kernel->name = outline ? outline->name : first->kernel;
    kernel->static_count = outline ? outline->static_count : first->static_count;
    kernel->statics = NEW_ARRAY(c, TileStatic, kernel->static_count);
    for (int i = 0; i < kernel->static_count; i++) {
        const char *name = outline ? outline->static_names[i] : first->statics[i].name;
        kernel->statics[i] = (TileStatic){name, defined_values(defines, name)};
    }
    if (outline) {
        set_params(c, kernel, outline->params, outline->param_count);
        define_types(kernel, outline);
        find_autos(c, kernel, outline);
    } else {
        set_params(c, kernel, first->params, first->param_count);
        select_variants(c, kernel, described);
    }
}

/* Until the GPU is known, a call may fit a variant of any part. */
void init_kernel(Context *c, TileKernel *kernel, TileModule *module, int index, Defines defines)
{
    init_for_part(c, kernel, module, &module->image, index, defines);
    TileKernel **end = &kernel->for_part;
    for (const Image *part = &module->image; module->image.next && part; part = part->next) {
        *end = NEW(c, TileKernel);
        init_for_part(c, *end, module, part, index, defines);
        if ((*end)->compiled)
            use_variant_list(kernel, (*end)->compiled);
        end = &(*end)->for_part;
    }
}

TileStatus check_selection(const TileKernel *kernel, TileError *error)
{
    const TileModule *module = kernel->module;
    while (kernel->compiled && kernel->for_part)
        kernel = kernel->for_part;
    if (module->program || kernel->compiled)
        return TILE_OK;
    const DescribedKernel *described = &kernel->part->description.kernels[kernel->index];
    error_set(error, TILE_ERROR_NOT_FOUND, "%s has no such variant", module->name);
    for (int i = 0; i < kernel->static_count; i++) {
        TextBuffer values = {0};
        if (!kernel->statics[i].values)
            continue;
        for (int j = 0; j < described->variant_count; j++)
            buffer_add_once(&values, described->variants[j].signature->statics[i].text);
        error_append(error, "\n%s=%s is asked for, and it was compiled for %s",
                     kernel->statics[i].name, kernel->statics[i].values, values.text);
    }
    error_append(error, "\ncompile it with that -D, or open its source");
    return TILE_ERROR_NOT_FOUND;
}

int find_static(const TileKernel *kernel, const char *name)
{
    for (int i = 0; i < kernel->static_count; i++)
        if (strcmp(kernel->statics[i].name, name) == 0)
            return i;
    return -1;
}

const char *tile_kernel_name(const TileKernel *kernel)
{
    return kernel ? kernel->name : NULL;
}

const TileParam *tile_kernel_param(const TileKernel *kernel, size_t index)
{
    return kernel && index < (size_t)kernel->param_count ? &kernel->params[index] : NULL;
}

const TileStatic *tile_kernel_static(const TileKernel *kernel, size_t index)
{
    return kernel && index < (size_t)kernel->static_count ? &kernel->statics[index] : NULL;
}

static const char *common_value(const TileKernel *kernel, int index)
{
    const VariantList *list = kernel->compiled;
    const char *value = list && index >= 0 ? list->items[0]->signature->statics[index].text : NULL;
    for (int i = 1; value && i < list->count; i++)
        if (strcmp(value, list->items[i]->signature->statics[index].text) != 0)
            return NULL;
    return value;
}

const char *kernel_formula(const TileKernel *kernel, const char *name, size_t *length)
{
    const Program *program = kernel->module->program;
    const char *text = program ? defined_values(kernel->defines, name)
                               : common_value(kernel, find_static(kernel, name));
    *length = text ? strlen(text) : 0;
    if (text || !program)
        return text;
    Loc formula = find_formula(kernel->outline, name);
    *length = formula.end - formula.begin;
    return formula.source ? formula.source->text + formula.begin : NULL;
}

typedef struct {
    const TileKernel *base;
    const char *const *texts;
    size_t count;
    Defines defines;
    TileKernel *result;
} Fixing;

static void merge_defines(Context *c, void *data)
{
    Fixing *fixing = data;
    fixing->defines = add_defines(c, fixing->base->defines, fixing->texts, fixing->count);
}

static void make_fixed(Context *c, void *data)
{
    Fixing *fixing = data;
    fixing->result = NEW(c, TileKernel);
    fixing->result->outline = fixing->base->outline;
    init_kernel(c, fixing->result, fixing->base->module, fixing->base->index, fixing->defines);
}

static uint64_t hash_defines(const TileKernel *base, Defines defines)
{
    uint64_t hash = (uint64_t)base->index;
    for (int i = 0; i < base->static_count; i++) {
        const char *values = defined_values(defines, base->statics[i].name);
        hash = hash_string(hash, values ? values : "");
    }
    return hash;
}

static void add_fixed(Context *c, void *data)
{
    TileKernel *kernel = data;
    table_add(c, &kernel->module->fixed, hash_defines(kernel, kernel->defines), kernel);
}

static bool is_fixed_so(const void *item, const void *key)
{
    const TileKernel *kernel = item;
    const Fixing *fixing = key;
    for (int i = 0; kernel->index == fixing->base->index && i < kernel->static_count; i++) {
        const char *has = kernel->statics[i].values;
        const char *wants = defined_values(fixing->defines, kernel->statics[i].name);
        if (has != wants && (!has || !wants || strcmp(has, wants) != 0))
            return false;
    }
    return kernel->index == fixing->base->index;
}

static TileKernel *find_fixed(TileModule *module, const Fixing *fixing)
{
    TileKernel *plain = kernel_at(module, fixing->base->index);
    if (is_fixed_so(plain, fixing))
        return plain;
    return table_find(&module->fixed, hash_defines(fixing->base, fixing->defines), is_fixed_so,
                      fixing);
}

static TileStatus check_static_name(const TileKernel *kernel, const char *name, TileError *error)
{
    TextBuffer names = {0};
    if (find_static(kernel, name) >= 0)
        return TILE_OK;
    for (int i = 0; i < kernel->static_count; i++)
        buffer_add_once(&names, kernel->statics[i].name);
    return error_set(error, TILE_ERROR_NOT_FOUND, "there is no static parameter `%s`; it has %s",
                     name, names.length ? names.text : "none");
}

/* Sets `added` if the result is a new handle, whose memory must stay. */
static TileStatus fix(TileModule *module, Fixing *fixing, bool *added, TileError *error)
{
    TRY(module_attempt(module, merge_defines, fixing, error));
    for (int i = fixing->base->defines.count; i < fixing->defines.count; i++)
        TRY(check_static_name(fixing->base, fixing->defines.items[i].name, error));
    fixing->result = find_fixed(module, fixing);
    if (fixing->result)
        return check_selection(fixing->result, error);
    TRY(module_attempt(module, make_fixed, fixing, error));
    TRY(check_selection(fixing->result, error));
    TRY(module_attempt(module, add_fixed, fixing->result, error));
    *added = true;
    return TILE_OK;
}

TileStatus fix_kernel(TileKernel *kernel, const char *const *defines, size_t count,
                      TileKernel **fixed, TileError *error)
{
    TileModule *module = kernel->module;
    Fixing fixing = {.base = kernel, .texts = defines, .count = count};
    bool added = false;
    TRY(check_defines(defines, count, error));
    lock_acquire(&module->lock);
    Arena mark = module->store.arena;
    TileStatus status = fix(module, &fixing, &added, error);
    if (!added)
        arena_rewind(&module->store.arena, mark);
    lock_release(&module->lock);
    *fixed = status ? NULL : fixing.result;
    return status;
}

TileKernel *tile_kernel_fix(TileKernel *kernel, const char *const *defines, size_t count,
                            TileError *error)
{
    TileKernel *fixed = NULL;
    if (kernel)
        error_conclude(error, fix_kernel(kernel, defines, count, &fixed, error), kernel->name);
    else
        error_null(error, __func__, "kernel");
    return fixed;
}
