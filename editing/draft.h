/* What the files of this folder share. */
#ifndef EDITING_DRAFT_H
#define EDITING_DRAFT_H

#include "editing/editing.h"
#include "frontend/builtins/builtins.h"

static inline Syntax *parse_draft(Context *c, const Draft *draft)
{
    ImportSearch search = {draft->import_dirs, draft->import_dir_count, NULL};
    return (Syntax *)parse_program_with(c, draft->source, search);
}

static inline const char *text_at(Context *c, Loc loc)
{
    return format_string(c, "%.*s", (int)(loc.end - loc.begin), loc.source->text + loc.begin);
}

/* check.c. The kernel's variants for the first guess at its open and `auto` values with which they
 * all elaborate. If there is no such guess it returns none, and adds the errors of the best. */
Variants sample_variants(Context *c, const Draft *draft, const KernelOutline *kernel,
                         Diagnostics *diagnostics);

#endif
