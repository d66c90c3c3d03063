/* Reads a file and what it imports into one Syntax. Each file is read once, however it is reached,
 * so imports may form diamonds and cycles. An import is sought beside its importer, then in the
 * folders of -I, and then among the shipped files. */
#include "frontend/syntax/parsing.h"

#include "frontend/shipped.h"
#include "support/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const Source *source;
    dev_t device;
    ino_t inode; /* 0 for text that is not in a file */
    LIST(int) imports;
} File;

typedef struct {
    Context *c;
    Syntax *syntax;
    LIST(File *) files;
    LIST(Import) imports;
    ImportSearch search;
    size_t size; /* of them all */
    int error_count;
} Loader;

static noreturn void fail_to_read(Context *c, Loc loc, const char *path, int error)
{
    char reason[128] = "unknown error";
    (void)strerror_r(error, reason, sizeof reason);
    fail_at(c, loc, "cannot read %s: %s", path, reason);
}

static noreturn void fail_too_large(Context *c, const char *name, Loc loc)
{
    if (!loc.source)
        loc.source = source_new(c, name, "", 0, 0);
    fail_at(c, loc, "the source is too large: the limit is 4 MiB (%d bytes), imports included",
            MAX_SOURCE_SIZE);
}

/* Returns 0 or an errno. Allocates nothing, so the descriptor cannot leak. */
static int read_into(const char *path, char *buffer, size_t capacity, size_t *size)
{
    int file = open(path, O_RDONLY | O_CLOEXEC), error = 0;
    if (file < 0)
        return errno;
    for (ssize_t count = 1; count != 0 && *size < capacity && !error;) {
        count = read(file, buffer + *size, capacity - *size);
        if (count >= 0)
            *size += (size_t)count;
        else if (errno != EINTR)
            error = errno;
    }
    close(file);
    return error;
}

static Source *read_file(Context *c, const char *path, Loc import, int index)
{
    struct stat status;
    if (stat(path, &status) != 0)
        fail_to_read(c, import, path, errno);
    if (status.st_size > MAX_SOURCE_SIZE)
        fail_too_large(c, path, import);
    size_t capacity = (S_ISREG(status.st_mode) ? (size_t)status.st_size : MAX_SOURCE_SIZE) + 1;
    size_t size = 0;
    char *text = NEW_ARRAY(c, char, capacity);
    int error = read_into(path, text, capacity, &size);
    if (error)
        fail_to_read(c, import, path, error);
    if (size > MAX_SOURCE_SIZE)
        fail_too_large(c, path, import);
    return source_new(c, path, text, (uint32_t)size, index);
}

Source *read_source(Context *c, const char *path)
{
    return read_file(c, path, (Loc){0}, 0);
}

static void add_definitions(Loader *loader, const Node *definitions)
{
    EACH_NODE(definition, definitions) {
        Name *name = definition->name;
        if (name->definition) {
            error_at(loader->c, definition->loc, "`%s` is defined twice", name->text);
            note_at(loader->c, name->definition->loc, "the other definition is here");
            unwind(loader->c, FAILURE_SOURCE);
        }
        name->definition = definition;
        if (definition->kind == NODE_CONST)
            PUSH(loader->c, loader->syntax->consts, definition);
    }
}

static int import_file(Loader *loader, const Node *import);

static void load_file(Loader *loader, const Source *source, const struct stat *status, Loc import)
{
    Context *c = loader->c;
    if (loader->files.count == MAX_FILES)
        fail_at(c, import, "too many imports: a program has at most %d files", MAX_FILES);
    File *file = NEW(c, File);
    *file = (File){.source = source, .device = status->st_dev, .inode = status->st_ino};
    PUSH(c, loader->files, file);
    loader->size += source->size;
    if (loader->size > MAX_SOURCE_SIZE)
        fail_too_large(c, source->name, import);
    check_encoding(c, source);

    Parser parser = {
        .c = c, .syntax = loader->syntax, .source = source, .error_count = loader->error_count};
    parse_file(&parser);
    loader->error_count = parser.error_count;
    EACH_NODE(path, parser.imports.first) {
        int imported = import_file(loader, path);
        PUSH(c, file->imports, imported);
    }
    add_definitions(loader, parser.definitions.first);
}

/* What follows `prefix`, or NULL if `text` does not start with it. */
static const char *after(const char *prefix, const char *text)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* A shipped file and a copy of it on a disk are one file. */
static bool is_same_file(const Source *a, const Source *b)
{
    if (after(SHIPPED_FOLDER, a->name) || after(SHIPPED_FOLDER, b->name))
        return a->size == b->size && memcmp(a->text, b->text, a->size) == 0;
    return strcmp(a->name, b->name) == 0;
}

/* These return the file's index, and load it if it is new. */
static int add_source(Loader *loader, const Source *source, const struct stat *status, Loc import)
{
    for (int index = 0; index < loader->files.count; index++)
        if (is_same_file(loader->files.items[index]->source, source))
            return index;
    load_file(loader, source, status, import);
    return source->index;
}

static int add_text(Loader *loader, const char *name, const char *text, uint32_t size, Loc import)
{
    const Source *source = source_new(loader->c, name, text, size, loader->files.count);
    return add_source(loader, source, &(struct stat){0}, import);
}

static int find_given(Loader *loader, const char *path, Loc import)
{
    const Imports *given = loader->search.given;
    for (const Import *at = given->items; at < given->items + given->count; at++)
        if (strcmp(at->path, path) == 0)
            return add_text(loader, at->name, at->text, at->size, import);
    fail_to_read(loader->c, import, path, ENOENT);
}

/* These return NOT_THERE too. */
enum { NOT_THERE = -1 };

static int find_at(Loader *loader, const char *path, Loc import)
{
    Context *c = loader->c;
    if (after(SHIPPED_FOLDER, path)) {
        for (const ShippedFile *file = shipped_files; file->path; file++)
            if (strcmp(file->path, path) == 0)
                return add_text(loader, path, file->text, file->size, import);
        return NOT_THERE;
    }
    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno == ENOENT || errno == ENOTDIR)
            return NOT_THERE;
        fail_to_read(c, import, path, errno);
    }
    if (!S_ISREG(status.st_mode))
        fail_at(c, import, "cannot import %s: it is not a regular file", path);
    for (int index = 0; index < loader->files.count; index++) {
        const File *file = loader->files.items[index];
        if (file->device == status.st_dev && file->inode == status.st_ino)
            return index;
    }
    return add_source(loader, read_file(c, path, import, loader->files.count), &status, import);
}

static int find_in(Loader *loader, const char *folder, const char *name, Loc import)
{
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    return find_at(loader, format_string(loader->c, "%s%s%s", folder, slash, name), import);
}

static noreturn void fail_to_find(Loader *loader, const char *beside, const Node *import)
{
    Context *c = loader->c;
    Text text = {.c = c};
    error_at(c, import->loc, "cannot read %s: No such file or directory", beside);
    for (int i = 0; import->string[0] != '/' && i < loader->search.folder_count; i++)
        note_at(c, (Loc){0}, "nor is it in %s", loader->search.folders[i]);
    for (const ShippedFile *file = shipped_files; file->path; file++)
        if (after(SHIPPED_FOLDER "lib/", file->path))
            text_printf(&text, " tilec/%s", after(SHIPPED_FOLDER "lib/", file->path));
    if (after("tilec/", import->string))
        note_at(c, (Loc){0}, "the shared files are%s", text.data);
    unwind(c, FAILURE_SOURCE);
}

static int search_for(Loader *loader, const char *beside, const Node *import)
{
    const char *name = import->string, *shipped = after("tilec/", name);
    int index = find_at(loader, beside, import->loc);
    for (int i = 0; index == NOT_THERE && name[0] != '/' && i < loader->search.folder_count; i++)
        index = find_in(loader, loader->search.folders[i], name, import->loc);
    if (index == NOT_THERE && shipped)
        index = find_in(loader, SHIPPED_FOLDER "lib", shipped, import->loc);
    if (index == NOT_THERE && shipped)
        index = find_in(loader, SHIPPED_FOLDER, shipped, import->loc);
    if (index == NOT_THERE)
        fail_to_find(loader, beside, import);
    return index;
}

static int import_file(Loader *loader, const Node *import)
{
    const char *importer = import->loc.source->name, *slash = strrchr(importer, '/');
    int folder = slash && import->string[0] != '/' ? (int)(slash + 1 - importer) : 0;
    const char *path = format_string(loader->c, "%.*s%s", folder, importer, import->string);
    int index = loader->search.given ? find_given(loader, path, import->loc)
                                     : search_for(loader, path, import);
    const Source *source = loader->files.items[index]->source;
    PUSH(loader->c, loader->imports, (Import){path, source->name, source->text, source->size});
    return index;
}

static void mark_seen(const Loader *loader, int index, bool *seen)
{
    const File *file = loader->files.items[index];
    seen[index] = true;
    for (int i = 0; i < file->imports.count; i++)
        if (!seen[file->imports.items[i]])
            mark_seen(loader, file->imports.items[i], seen);
}

static void list_sources(const Loader *loader)
{
    Syntax *syntax = loader->syntax;
    int count = syntax->program.source_count = loader->files.count;
    syntax->program.sources = NEW_ARRAY(loader->c, const Source *, count);
    syntax->program.imports = (Imports){loader->imports.count, loader->imports.items};
    syntax->sees = NEW_ARRAY(loader->c, const bool *, count);
    for (int i = 0; i < count; i++) {
        bool *seen = NEW_ARRAY(loader->c, bool, count);
        mark_seen(loader, i, seen);
        syntax->sees[i] = seen;
        syntax->program.sources[i] = loader->files.items[i]->source;
    }
}

static void outline_in_place(Context *c, void *data)
{
    KernelOutline *outline = data;
    *outline = outline_kernel(c, (KernelSyntax *)outline->syntax);
}

/* A wrong header does not hide the errors of the next few. */
static void list_kernels(Context *c, Syntax *syntax)
{
    enum { MAX_WRONG_HEADERS = 12 };
    int wrong = 0;
    const Node **named = NEW_ARRAY(c, const Node *, syntax->names.count);
    syntax->program.kernel_count = syntax->kernels.count;
    syntax->program.kernels = NEW_ARRAY(c, KernelOutline, syntax->kernels.count);
    for (int i = 0; i < syntax->kernels.count; i++) {
        KernelSyntax *kernel = syntax->kernels.items[i];
        const Name *name = kernel->name->name;
        if (named[name->id]) {
            error_at(c, kernel->name->loc, "the kernel `%s` is defined twice", name->text);
            note_at(c, named[name->id]->loc, "the other definition is here");
            unwind(c, FAILURE_SOURCE);
        }
        named[name->id] = kernel->name;
        kernel->program = syntax;
        syntax->program.kernels[i].syntax = kernel;
        Failure failure = protect(c, outline_in_place, &syntax->program.kernels[i]);
        if (failure && (failure != FAILURE_SOURCE || ++wrong == MAX_WRONG_HEADERS))
            unwind(c, failure);
    }
    if (wrong)
        unwind(c, FAILURE_SOURCE);
}

Program *parse_program(Context *c, const Source *source)
{
    return parse_program_with(c, source, (ImportSearch){0});
}

Program *parse_program_with(Context *c, const Source *source, ImportSearch search)
{
    Loader loader = {.c = c, .syntax = NEW(c, Syntax), .search = search};
    struct stat status;
    if (search.given || stat(source->name, &status) != 0)
        status = (struct stat){0};
    predeclare_names(c, loader.syntax);
    load_file(&loader, source, &status, (Loc){0});
    if (loader.error_count)
        unwind(c, FAILURE_SOURCE);
    list_sources(&loader);
    list_kernels(c, loader.syntax);
    return &loader.syntax->program;
}

bool program_has_static(const Program *program, const char *name)
{
    const Name *known = find_name((const Syntax *)program, name);
    if (known && known->definition && known->definition->kind == NODE_CONST)
        return true;
    for (int i = 0; i < program->kernel_count; i++)
        for (int j = 0; j < program->kernels[i].static_count; j++)
            if (strcmp(program->kernels[i].static_names[j], name) == 0)
                return true;
    return false;
}
