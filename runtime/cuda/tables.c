/* The table that tells a launch about its lists. For each of the entry's recipes that differs
 * between members, it has a column with a word for each, and the entry is passed that column's
 * address. */
#include "runtime/module.h"

#include <stdlib.h>

static bool is_column(const Signature *signature, const Recipe *recipe)
{
    if (recipe->kind == RECIPE_SYMBOL)
        return signature->own_symbols >> recipe->index & 1;
    return recipe_has_index(recipe->kind) && signature->params[recipe->index].list;
}

static void fill_list(const Entry *entry, const Signature *signature, const Arguments *arguments,
                      int index, uint64_t *words)
{
    int64_t rows = count_members(arguments);
    int own[MAX_RECIPES], columns[MAX_RECIPES], count = 0;
    for (int i = 0, column = 0; i < entry->recipe_count; i++) {
        const Recipe *recipe = &entry->recipes[i];
        if (is_column(signature, recipe) && recipe->kind != RECIPE_SYMBOL &&
            recipe->index == index) {
            own[count] = i;
            columns[count++] = column;
        }
        column += is_column(signature, recipe);
    }
    for (int64_t j = 0; count && j < count_arrays(arguments, index); j++) {
        Argument member;
        read_member(arguments, index, j, &member);
        for (int i = 0; i < count; i++)
            words[columns[i] * rows + j] = describe_array(&entry->recipes[own[i]], &member);
    }
}

TileStatus make_table(const LaunchPlan *plan, const Arguments *arguments, Table *table,
                      TileError *error)
{
    const Entry *entry = plan->loaded->entry;
    const Signature *signature = plan->loaded->signature;
    size_t rows = (size_t)count_members(arguments), columns = 0;
    for (int i = 0; i < entry->recipe_count; i++)
        columns += is_column(signature, &entry->recipes[i]);
    *table = (Table){.rows = rows, .size = columns * rows * sizeof(uint64_t)};
    if (!table->size)
        return TILE_OK;
    table->words = calloc((columns + (size_t)signature->symbol_count) * rows, sizeof(uint64_t));
    if (!table->words)
        return error_no_memory(error);

    int64_t *symbols = (int64_t *)table->words + columns * rows;
    Arguments bound = *arguments;
    Call call = {.num_sms = plan->loaded->state->limits.sm_count};
    bind_lists(signature, &bound, &call, symbols);
    uint64_t *column = table->words;
    for (const Recipe *at = entry->recipes; at < entry->recipes + entry->recipe_count; at++) {
        if (is_column(signature, at) && at->kind == RECIPE_SYMBOL)
            memcpy(column, symbols + (size_t)at->index * rows, rows * sizeof *column);
        column += is_column(signature, at) ? rows : 0;
    }
    for (uint64_t rest = arguments->lists; rest; rest &= rest - 1)
        fill_list(entry, signature, arguments, __builtin_ctzll(rest), table->words);
    return TILE_OK;
}

void point_at_columns(const LaunchPlan *plan, const Table *table, CUdeviceptr address,
                      void **params)
{
    const Entry *entry = plan->loaded->entry;
    for (int i = 0; i < entry->recipe_count; i++)
        if (is_column(plan->loaded->signature, &entry->recipes[i])) {
            *(uint64_t *)params[i] = address;
            address += table->rows * sizeof(uint64_t);
        }
}
