/* Opening and closing modules. */
#include "runtime/module.h"

#include "runtime/formatting.h"
#include "runtime/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_MODULE_SIZE = 1 << 30 };

const char *tile_version(void)
{
    return TILEC_VERSION;
}

TileStatus module_attempt(TileModule *module, void (*body)(Context *, void *), void *data,
                          TileError *error)
{
    Arena mark = module->store.arena;
    TileStatus status = attempt(&module->store, body, data, error);
    if (status)
        arena_rewind(&module->store.arena, mark);
    return status;
}

/* A caller may have been built with a shorter struct, or with a longer one that it leaves zero. */
static TileStatus read_options(const TileOptions *given, TileOptions *options, TileError *error)
{
    *options = (TileOptions){0};
    if (!given)
        return TILE_OK;
    if (given->size < sizeof given->size || given->size % sizeof(size_t) || given->size > 4096)
        return error_set(error, TILE_ERROR_USAGE,
                         "TileOptions.size is %zu: set it to sizeof(TileOptions)", given->size);
    memcpy(options, given, MIN(given->size, sizeof *options));
    bool unknown = options->flags & ~(uint64_t)(TILE_LINEINFO | TILE_COLOR | TILE_STRICT_FP |
                                                TILE_REPRODUCIBLE | TILE_NATIVE_SCALES);
    for (size_t i = sizeof *options; i < given->size; i++)
        unknown |= ((const char *)given)[i] != 0;
    if (unknown)
        return error_set(error, TILE_ERROR_USAGE,
                         "TileOptions sets something that tilec %s does not know: zero the struct "
                         "first, or update the library",
                         TILEC_VERSION);
    if (options->arch)
        TRY(check_arch(options->arch, error));
    for (size_t i = 0; i < options->import_dir_count; i++)
        if (!options->import_dirs || !options->import_dirs[i] || !*options->import_dirs[i])
            return error_set(
                error, TILE_ERROR_USAGE,
                "folder %zu of those for imports has no name; the current one is \".\"", i + 1);
    return check_defines(options->defines, options->define_count, error);
}

typedef struct {
    TileModule *module;
    const char *name;
    const TileOptions *options;
    const Imports *imports;
} Opening;

static void gather_parts(Context *c, TileModule *module)
{
    TextBuffer names = {0};
    const Record *records = NULL;
    for (const Image *part = &module->image; part; part = part->next) {
        buffer_add_once(&names, part->arch.name);
        Record *last = (Record *)part->description.records;
        while (last && last->next)
            last = (Record *)last->next;
        if (last) {
            last->next = records;
            records = part->description.records;
        }
    }
    module->records = records;
    module->arches = format_string(c, "%s", names.text);
}

/* A Listener, which moves each warning out of the store's message. */
static void keep_warning(void *data, Loc loc, Severity severity, const char *text)
{
    (void)loc, (void)text;
    TileModule *module = data;
    Context *c = &module->store;
    if (severity != SEVERITY_WARNING)
        return;
    Note *note = NEW(c, Note);
    note->text = format_string(c, "%.*s", (int)c->message_length - 1, c->message);
    add_note(module, note);
    module->warning_count++;
    forget_failure(c);
}

static void parse(Context *c, void *data)
{
    const Opening *opening = data;
    TileModule *module = opening->module;
    Image *image = &module->image;
    module->name = format_string(c, "%s", opening->name);
    module->defines =
        add_defines(c, (Defines){0}, opening->options->defines, opening->options->define_count);
    if (image->kind == IMAGE_SOURCE) {
        uint32_t size = (uint32_t)MIN(image->size, MAX_SOURCE_SIZE + 1);
        const Source *source = source_new(c, module->name, image->bytes, size, 0);
        ImportSearch search = {opening->options->import_dirs,
                               (int)opening->options->import_dir_count, opening->imports};
        module->program = parse_program_with(c, source, search);
        module->kernel_count = module->program->kernel_count;
        c->listener = keep_warning;
        c->listener_data = module;
        warn_of_slips(c, module->program);
        c->listener = NULL;
    } else {
        read_image(c, image);
        gather_parts(c, module);
        module->kernel_count = image->description.kernel_count;
    }
    module->kernels = NEW_ARRAY(c, TileKernel, module->kernel_count);
    for (int i = 0; i < module->kernel_count; i++)
        init_kernel(c, &module->kernels[i], module, i, module->defines);
}

static TileStatus check_define_is_used(const TileModule *module, const char *name, TileError *error)
{
    TextBuffer names = {0};
    if (module->program && program_has_static(module->program, name))
        return TILE_OK;
    for (int i = 0; i < module->kernel_count; i++)
        if (find_static(&module->kernels[i], name) >= 0)
            return TILE_OK;
    for (int i = 0; i < module->kernel_count; i++)
        for (int j = 0; j < module->kernels[i].static_count; j++)
            buffer_add_once(&names, module->kernels[i].statics[j].name);
    return error_set(error, TILE_ERROR_NOT_FOUND, "%s has no static parameter%s `%s`; it has %s",
                     module->name, module->program ? " or constant" : "", name,
                     names.length ? names.text : "none");
}

static TileStatus fill_module(TileModule *module, const char *name, const TileOptions *options,
                              const Imports *imports, TileError *error)
{
    Opening opening = {module, name, options, imports};
    TileStatus status = attempt(&module->store, parse, &opening, error);
    if (status == TILE_ERROR_COMPILE && module->image.kind != IMAGE_SOURCE) {
        error_append(error, "\ncompile it again from its source, with this tilec");
        if (error)
            error->code = TILE_ERROR_MODULE;
        return error_conclude(error, TILE_ERROR_MODULE, name);
    }
    TRY(status);
    if (module->image.description.reproducible)
        module->flags |= TILE_REPRODUCIBLE;
    else if (!module->program && module->flags & TILE_REPRODUCIBLE)
        return error_set(error, TILE_ERROR_MODULE,
                         "%s was not compiled to be reproducible\n"
                         "compile it again from its source, with --reproducible",
                         name);
    for (int i = 0; i < module->defines.count; i++)
        TRY(check_define_is_used(module, module->defines.items[i].name, error));
    return error_clear(error);
}

/* Takes `file`, which has a NUL after its `size` bytes. */
static TileModule *open_bytes(char *file, size_t size, const char *name, const TileOptions *options,
                              const Imports *imports, TileError *error)
{
    TileModule *module = calloc(1, sizeof *module);
    if (!module) {
        free(file);
        error_no_memory(error);
        return NULL;
    }
    lock_init(&module->lock, &module->store);
    module->file = file;
    module->file_size = size;
    module->image = (Image){.kind = image_kind(name, file, size), .bytes = file, .size = size};
    module->target = options->arch ? target_named(options->arch) : NULL;
    module->flags = options->flags;
    module->store.color = options->flags & TILE_COLOR;
    if (fill_module(module, name, options, imports, error) == TILE_OK)
        return module;
    tile_module_close(module);
    return NULL;
}

TileModule *tile_module_open_memory(const void *data, size_t size, const char *name,
                                    const TileOptions *options, TileError *error)
{
    if (data || !size)
        return module_open_with(data, size, name, options, NULL, error);
    error_null(error, __func__, "data");
    return NULL;
}

TileModule *module_open_with(const void *data, size_t size, const char *name,
                             const TileOptions *options, const Imports *imports, TileError *error)
{
    TileOptions known;
    if (read_options(options, &known, error))
        return NULL;
    char *file = size <= MAX_MODULE_SIZE ? malloc(size + 1) : NULL;
    if (!file) {
        error_no_memory(error);
        return NULL;
    }
    memcpy(file, size ? data : "", size);
    file[size] = '\0';
    return open_bytes(file, size, name ? name : "<memory>", &known, imports, error);
}

/* Reads to the end, which a pipe does not announce; or until it is plain that source is too long.
 * `bytes` is the caller's to free in any case. */
static TileStatus read_all(int descriptor, const char *path, char **bytes, size_t *size,
                           TileError *error)
{
    size_t capacity = 0;
    for (;;) {
        if (*size == capacity) {
            if (*size > MAX_SOURCE_SIZE && image_kind(path, *bytes, *size) == IMAGE_SOURCE)
                return TILE_OK;
            if (*size >= MAX_MODULE_SIZE)
                return error_file(error, "read", path, EFBIG);
            capacity = MAX(1 << 16, 2 * capacity);
            char *larger = realloc(*bytes, capacity + 1);
            if (!larger)
                return error_no_memory(error);
            *bytes = larger;
        }
        ssize_t count = read(descriptor, *bytes + *size, capacity - *size);
        if (count < 0 && errno != EINTR)
            return error_file(error, "read", path, errno);
        *size += (size_t)MAX(count, 0);
        (*bytes)[*size] = '\0';
        if (count == 0)
            return TILE_OK;
    }
}

TileStatus read_module_file(const char *path, char **bytes, size_t *size, TileError *error)
{
    if (!path)
        return error_null(error, "tile_module_open", "path");
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return error_file(error, "read", path, errno);
    TileStatus status = read_all(descriptor, path, bytes, size, error);
    close(descriptor);
    return status;
}

TileModule *tile_module_open(const char *path, const TileOptions *options, TileError *error)
{
    TileOptions known;
    char *file = NULL;
    size_t size = 0;
    if (read_options(options, &known, error) || read_module_file(path, &file, &size, error)) {
        free(file);
        return NULL;
    }
    return open_bytes(file, size, path, &known, NULL, error);
}

void tile_module_close(TileModule *module)
{
    if (!module)
        return;
    for (ContextState *site = atomic_load(&module->states); site; site = site->next)
        close_state(site);
    lock_destroy(&module->lock);
    arena_release(&module->store.arena);
    free(module->file);
    free(module);
}

const char *module_contents(const TileModule *module, size_t *size, Imports *imports)
{
    *size = module->file_size;
    *imports = module->program ? module->program->imports : (Imports){0};
    return module->file;
}

bool module_is_source(const TileModule *module)
{
    return module->program;
}

size_t module_warning_count(const TileModule *module)
{
    return module->warning_count;
}

const char *tile_module_kernel_name(const TileModule *module, size_t index)
{
    return module && index < (size_t)module->kernel_count ? module->kernels[index].name : NULL;
}

void add_note(TileModule *module, Note *note)
{
    _Atomic(Note *) *end = &module->notes;
    while (atomic_load(end))
        end = &atomic_load(end)->next;
    atomic_store(end, note);
}

typedef struct {
    TileModule *module;
    const char *text;
} Noting;

static void keep_note(Context *c, void *data)
{
    const Noting *noting = data;
    for (const Note *at = atomic_load(&noting->module->notes); at; at = atomic_load(&at->next))
        if (strcmp(at->text, noting->text) == 0)
            return;
    Note *note = NEW(c, Note);
    note->text = format_string(c, "%s", noting->text);
    add_note(noting->module, note);
}

TileStatus note_once(TileModule *module, const char *text, TileError *error)
{
    lock_acquire(&module->lock);
    TileStatus status = module_attempt(module, keep_note, &(Noting){module, text}, error);
    lock_release(&module->lock);
    return status;
}

const char *tile_module_note(const TileModule *module, size_t index)
{
    const Note *note = module ? atomic_load(&module->notes) : NULL;
    for (; note && index; index--)
        note = atomic_load(&note->next);
    return note ? note->text : NULL;
}

TileKernel *tile_module_kernel(TileModule *module, const char *name, TileError *error)
{
    TextBuffer names = {0};
    if (!module) {
        error_null(error, __func__, "module");
        return NULL;
    }
    for (int i = 0; i < module->kernel_count; i++) {
        TileKernel *kernel = &module->kernels[i];
        if (name ? strcmp(name, kernel->name) == 0 : module->kernel_count == 1)
            return error_conclude(error, check_selection(kernel, error), kernel->name) ? NULL
                                                                                       : kernel;
    }
    for (int i = 0; i < module->kernel_count; i++)
        buffer_add_once(&names, module->kernels[i].name);
    if (module->kernel_count == 0)
        error_set(error, TILE_ERROR_NOT_FOUND, "%s has no kernel", module->name);
    else if (name)
        error_set(error, TILE_ERROR_NOT_FOUND, "%s has no kernel `%s`; it has %s", module->name,
                  name, names.text);
    else
        error_set(error, TILE_ERROR_NOT_FOUND, "%s has several kernels, so name one: %s",
                  module->name, names.text);
    return NULL;
}
