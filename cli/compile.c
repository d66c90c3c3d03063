/* `tilec FILE.tile`: compiles every variant for each target, and writes it in the form that OUT's
 * name asks for. */
#include "cli/header.h"
#include "cli/ptxas.h"

#include <stdio.h>

typedef enum { FORM_TEXT, FORM_CUBIN, FORM_HEADER } Form;

static const char *output_path(Command *command)
{
    const Options *options = &command->options;
    if (options->output)
        return options->output;
    if (options->emit_ir)
        return "-";
    return format_string(command->c, "%s.ptx", without_extension(command->c, options->file));
}

static Form form_of(Command *command, const char *path)
{
    Form form = ends_with(path, ".cubin") ? FORM_CUBIN
                : ends_with(path, ".h")   ? FORM_HEADER
                                          : FORM_TEXT;
    if (command->options.emit_ir) {
        if (form != FORM_TEXT || ends_with(path, ".tile"))
            fail_usage(command, "--emit ir writes text, which does not belong in %s", path);
    } else if (form == FORM_TEXT && !ends_with(path, ".ptx") && strcmp(path, "-") != 0 &&
               !is_special_file(path)) {
        fail_usage(command, "-o takes a .ptx, .cubin or .h file, or -, not `%s`", path);
    }
    return form;
}

static void report(Context *c, const Build *build, const Assembly *assembly)
{
    for (int i = 0; i < build->entry_count; i++) {
        const BuiltEntry *entry = &build->entries[i];
        fprintf(stderr, "%s [%s] for %s: %s\n  assumes: %s\n", entry->kernel, entry->statics,
                build->arch, entry->name, entry->facts);
        for (const char *line = entry->report; line && *line;) {
            int length = (int)strcspn(line, "\n");
            fprintf(stderr, "  %.*s\n", length, line);
            line += length + (line[length] == '\n');
        }
        const char *resources = assembly->log ? ptxas_resources(c, assembly, entry) : NULL;
        if (resources)
            fprintf(stderr, "  ptxas: %s\n", resources);
    }
    if (!assembly->log)
        fputs("note: with ptxas on the PATH, -v reports registers and spills too\n", stderr);
}

static void advise(const Command *command, const char *arch)
{
    const Build *build = &command->build;
    if (build->warnings)
        fputs(build->warnings, stderr);
    if (!build->uses_tensor_cores || command->options.emit_ir)
        return;
    if (build->caveat)
        fprintf(stderr, "tilec: note: on %s, %s\n", build->arch, build->caveat);
    if (!arch)
        fprintf(stderr,
                "tilec: note: this is for %s, which later GPUs run too; on an H100 or H200, --arch "
                "sm_90a makes `mma` faster by using wgmma\n",
                build->arch);
}

/* The launchers' types are read back from the module itself, in which every variant is known. */
static Text as_header(Command *command, const char *path, Text module)
{
    tile_module_close(command->module);
    command->module =
        tile_module_open_memory(module.data, module.length, path, NULL, &command->error);
    require(command, command->module);
    Text header = {.c = command->c};
    put_header(&header, command, path, module);
    return header;
}

static void add_part(Command *command, const char *arch, Form form, Text *module)
{
    Context *c = command->c;
    const Options *options = &command->options;
    Build *build = &command->build;
    BuildOptions wanted = {options->kernel,
                           options->emit_ir,
                           options->verbose,
                           options->print_after,
                           options->disabled.items,
                           options->disabled.count,
                           arch,
                           options->gradient ? find_kernel(command) : NULL};
    build_release(build);
    CALL(command, module_build, command->module, &wanted, build);

    bool reporting = options->verbose && !options->emit_ir;
    Assembly assembly = {0};
    if (form == FORM_CUBIN || (reporting && ptxas_find(c)))
        assembly = ptxas_assemble(c, build);
    if (reporting)
        report(c, build, &assembly);
    if (assembly.problem && form == FORM_CUBIN)
        FAIL(c, "%s", assembly.problem);
    if (assembly.problem)
        fprintf(stderr, "tilec: warning: %s\n", assembly.problem);
    Bytes part = form == FORM_CUBIN ? assembly.cubin : (Bytes){build->text, build->size};
    text_put_bytes(module, part.data, part.size);
    advise(command, arch);
}

void compile_file(Command *command)
{
    Context *c = command->c;
    Options *options = &command->options;
    const char *path = output_path(command);
    Form form = form_of(command, path);
    Arches arches = {.count = 1};
    if (options->arch && read_arches(options->arch, &arches, &command->error))
        fail_usage(command, "%s", command->error.message);
    options->arch = arches.names[0];
    open_module(command);
    if (!module_is_source(command->module))
        FAIL(c, "%s is compiled already; `tilec run` and `tilec info` take it", options->file);
    if (is_same_file(path, options->file))
        fail_usage(command, "the output would replace the source %s; use -o", options->file);

    Text contents = {.c = c};
    for (int i = 0; i < arches.count; i++)
        add_part(command, arches.names[i], form, &contents);
    show_notes(command);
    if (form == FORM_HEADER)
        contents = as_header(command, path, contents);
    write_file(c, path, &(Bytes){contents.data, contents.length}, 1);
}
