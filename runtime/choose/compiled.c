/* Choosing in a compiled module. The first variant that takes the arguments names the family. Those
 * of the family that take them too are priced from the profiles that the module carries. */
#include "runtime/choose/choose.h"

bool entry_suits(const Entry *entry, const Choice *choice, const Arguments *arguments,
                 const Limits *limits)
{
    return facts_hold(&entry->facts, choice->variant->signature, arguments, &choice->call, NULL) &&
           (!limits || (entry->shared_bytes <= limits->shared_per_block &&
                        entry->threads <= limits->threads_per_block));
}

typedef struct {
    const Arguments *arguments;
    const Limits *limits;
    Card card;
    const Tuning *knobs;
    Estimate least;
    Choice *best;
} Picker;

static void price_entries(Picker *p, const Choice *choice)
{
    const KernelVariant *variant = choice->variant;
    for (int i = 0; i < variant->entry_count; i++) {
        const Entry *entry = &variant->entries[i];
        if ((i != variant->profiled_entry && entry->facts.split <= 1) ||
            !entry_suits(entry, choice, p->arguments, p->limits))
            continue;
        Estimate cost = estimate(variant->profile, &choice->call, MAX(entry->facts.split, 1),
                                 &p->card, p->knobs);
        bool is_first = !p->least.split;
        if (!is_first && (cost.seconds >= p->least.seconds ||
                          (variant != p->best->variant && only_pads(&cost, &p->least))))
            continue;
        p->least = cost;
        *p->best = *choice;
        p->best->split = cost.split;
        p->best->seconds = cost.seconds;
    }
}

static void pick_cheapest(TileKernel *kernel, Arguments *arguments, const Limits *limits,
                          Choice *choice)
{
    const Target *target = target_named(best_part(kernel->module, limits)->arch.name);
    Picker p = {arguments, limits, typical_card, (target ? target : default_target())->tuning,
                .best = choice};
    if (limits)
        p.card = (Card){limits->sm_count, limits->memory_speed};
    Choice other = *choice;
    int family = choice->variant->family;
    for (int i = 0; i < other.list->count; i++) {
        other.variant = other.list->items[i];
        if (!other.variant->profile || other.variant->family != family ||
            bind_arguments(other.variant->signature, arguments, &other.call).kind)
            continue;
        atomic_fetch_or(&kernel->deciding_scalars, profile_scalars(other.variant->profile));
        price_entries(&p, &other);
    }
}

static bool has_entry(const Choice *choice, const Arguments *arguments, const Limits *limits)
{
    for (int i = 0; i < choice->variant->entry_count; i++)
        if (entry_suits(&choice->variant->entries[i], choice, arguments, limits))
            return true;
    return false;
}

/* The values that were asked for may have been compiled only for aligned arrays. */
static void fall_back(const VariantList *list, Arguments *arguments, const Limits *limits,
                      Choice *choice)
{
    Choice other = *choice;
    other.list = list;
    for (int i = 0; i < list->count; i++) {
        other.variant = list->items[i];
        if (other.variant->family == choice->variant->family &&
            !bind_arguments(other.variant->signature, arguments, &other.call).kind &&
            has_entry(&other, arguments, limits)) {
            *choice = other;
            return;
        }
    }
}

static TileStatus note_other_values(TileKernel *kernel, const KernelVariant *variant,
                                    TileError *error)
{
    for (int i = 0; i < kernel->fallbacks->count; i++)
        if (kernel->fallbacks->items[i] == variant && kernel->is_as_asked[i])
            return TILE_OK;
    TextBuffer note = {0};
    buffer_printf(&note, "%s: %s has no entry for this call with", kernel->name,
                  kernel->module->name);
    for (int i = 0; i < MIN(kernel->static_count, 64); i++)
        if (kernel->statics[i].values && variant->automatic >> i & 1)
            buffer_printf(&note, " %s=%s", kernel->statics[i].name, kernel->statics[i].values);
    buffer_printf(
        &note, ", so other `auto` values are chosen\ncompile it with that -D, or open its source");
    return note_once(kernel->module, note.text, error);
}

TileStatus choose_compiled(TileKernel *kernel, Arguments *arguments, int num_sms,
                           const Limits *limits, Choice *choice, TileError *error)
{
    TileKernel *own = kernel_for_gpu(kernel, limits);
    TRY(choose_variant(own, arguments, num_sms, choice, error));
    if (!choice->variant->automatic)
        return TILE_OK;
    if (own->fallbacks && !(own->module->flags & TILE_REPRODUCIBLE) &&
        !has_entry(choice, arguments, limits))
        fall_back(own->fallbacks, arguments, limits, choice);
    if (choice->variant->profile)
        pick_cheapest(kernel, arguments, limits, choice);
    bind_scalars(choice->variant->signature, choice->call.symbols, arguments);
    return own->fallbacks ? note_other_values(own, choice->variant, error) : TILE_OK;
}
