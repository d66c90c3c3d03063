/* What the compiler can tell an editor about one file. Only the command links this. */
#ifndef EDITING_EDITING_H
#define EDITING_EDITING_H

#include "support/text.h"

/* A file as an editor has it now, and the command line's -D, -I and --arch. */
typedef struct {
    const Source *source;
    const char *const *defines, *const *import_dirs;
    int define_count, import_dir_count;
    const char *arch;
} Draft;

/* layout.c */
/* Fails if the text is too long. */
const Source *edited_source(Context *c, const char *name, const char *text, size_t size);
/* The source, formatted. It fails on a syntax error, and reads no import. */
Text lay_out(Context *c, const Source *source);

/* check.c */
typedef struct {
    Loc loc;
    Severity severity; /* a note belongs to what comes before it */
    const char *text;
} Diagnostic;
typedef LIST(Diagnostic) Diagnostics;

/* Finds the errors and warnings of every kernel, and tells whether the draft parses. */
bool check_draft(Context *c, const Draft *draft, Diagnostics *diagnostics);

/* The rest fail if the draft does not parse. An offset counts bytes. */

/* names.c */
typedef enum { NAME_VALUE, NAME_FUNCTION, NAME_KEYWORD } NameKind;
typedef struct {
    const char *text;
    NameKind kind;
    const char *usage; /* how a function is called, or NULL */
    Loc declaration;   /* nowhere if it is predeclared */
} KnownName;
typedef LIST(KnownName) KnownNames;

/* The name that touches `offset`, or nowhere. */
Loc name_under(Context *c, const Source *source, uint32_t offset);
/* The words that mean something at `offset`, each once, the innermost first. */
KnownNames names_in_scope(Context *c, const Draft *draft, uint32_t offset);
/* What `name` means where it stands, or NULL. */
const KnownName *resolve_name(Context *c, const Draft *draft, Loc name);

/* describe.c. In whole lines: each thing that `name` stands for or gives, and then the plan for it.
 */
const char *describe_name(Context *c, const Draft *draft, Loc name);

#endif
