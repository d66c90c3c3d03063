/* `tilec fmt`: formats files in place, or says which are not formatted. */
#include "cli/command.h"
#include "cli/files.h"
#include "editing/editing.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    Command *command;
    const char *path;
} Job;

static void format_file(Context *c, void *data)
{
    const Job *job = data;
    bool is_filter = strcmp(job->path, "-") == 0;
    if (!is_filter && is_special_file(job->path))
        FAIL(c, "%s is not a regular file; `tilec fmt -` reads standard input", job->path);
    Bytes before = read_file(c, is_filter ? NULL : job->path);
    const Source *source =
        edited_source(c, is_filter ? "<stdin>" : job->path, before.data, before.size);
    Text after = lay_out(c, source);
    uint32_t same = 0;
    while (same < source->size && source->text[same] == after.data[same])
        same++;
    bool changed = same < source->size || same < after.length;
    if (job->command->options.check && changed)
        fail_at(c, (Loc){source, same, same}, "the file is not formatted; run `tilec fmt` on it");
    if (!job->command->options.check && (changed || is_filter))
        write_file(c, job->path, &(Bytes){after.data, after.length}, 1);
}

void format_files(Command *command)
{
    Context *c = command->c;
    for (int i = 0; i < command->options.arguments.count; i++) {
        Arena mark = c->arena;
        Failure failure =
            protect(c, format_file, &(Job){command, command->options.arguments.items[i]});
        if (failure == FAILURE_INTERNAL)
            unwind(c, failure);
        if (failure) {
            fputs(c->message, stderr);
            command->exit_status = EXIT_ERROR;
        }
        forget_failure(c);
        arena_rewind(&c->arena, mark);
    }
}
