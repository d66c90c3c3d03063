/* `tilec lsp`: a language server. It keeps only the text of the open files, and compiles one afresh
 * for each question, which takes milliseconds. */
#include "cli/command.h"
#include "cli/protocol.h"
#include "editing/editing.h"

#include <string.h>

enum { PARSE_ERROR = -32700, INVALID_REQUEST = -32600, METHOD_NOT_FOUND = -32601 };
enum { SYNC_WHOLE_TEXT = 1, SHOWN_AS_ERROR = 1, SHOWN_AS_WARNING = 2 };

typedef struct {
    const Options *options;
    json_t *texts;  /* by URI */
    json_t *parsed; /* the last of each that had no syntax error */
    bool shut_down;
    /* Of the message in hand: */
    const json_t *params;
    const char *uri;
    json_t *result;
} Server;

static Draft draft_of(Context *c, const Server *s, const json_t *texts)
{
    const json_t *text = json_object_get(texts, s->uri);
    const Options *given = s->options;
    return (Draft){edited_source(c, path_of(c, s->uri), text ? json_string_value(text) : "",
                                 json_string_length(text)),
                   given->defines.items,
                   given->import_dirs.items,
                   given->defines.count,
                   given->import_dirs.count,
                   given->arch};
}

static uint32_t cursor(const Server *s, const Draft *draft)
{
    return offset_of(draft->source, json_object_get(s->params, "position"));
}

static json_t *location_of(Context *c, const Server *s, Loc loc)
{
    const char *uri = !loc.source ? NULL : loc.source->index ? uri_of(c, loc.source->name) : s->uri;
    return uri ? json_pack("{ss so}", "uri", uri, "range", range_of(loc)) : NULL;
}

/* A diagnostic and the notes that follow it, up to `end`. It is shown at the first of their places
 * that is in the draft, and a note that an editor cannot link to joins the message. */
static json_t *diagnostic_of(Context *c, const Server *s, const Draft *draft,
                             const Diagnostic *first, const Diagnostic *end)
{
    const Diagnostic *shown = first;
    while (shown < end && shown->loc.source != draft->source)
        shown++;
    Text message = {.c = c};
    if (shown != first && first->loc.source)
        text_printf(&message, "%s:%d: ", first->loc.source->name, loc_line(first->loc));
    text_put(&message, first->text);
    json_t *related = json_array();
    for (const Diagnostic *at = first + (shown == first); at < end; at++) {
        json_t *location = location_of(c, s, at->loc);
        if (location)
            json_array_append_new(related, json_pack("{so so}", "location", location, "message",
                                                     string_of(c, at->text)));
        else if (at != first)
            text_printf(&message, "\n%s", at->text);
    }
    return json_pack("{so si ss so so}", "range",
                     range_of(shown < end ? shown->loc : (Loc){draft->source, 0, 0}), "severity",
                     first->severity == SEVERITY_ERROR ? SHOWN_AS_ERROR : SHOWN_AS_WARNING,
                     "source", "tilec", "message", string_of(c, message.data), "relatedInformation",
                     related);
}

static void publish(const Server *s, json_t *diagnostics)
{
    send_message(json_pack("{ss s{ss so}}", "method", "textDocument/publishDiagnostics", "params",
                           "uri", s->uri, "diagnostics", diagnostics));
}

static void check(Context *c, void *data)
{
    Server *s = data;
    Draft draft = draft_of(c, s, s->texts);
    Diagnostics found;
    if (check_draft(c, &draft, &found))
        json_object_set(s->parsed, s->uri, json_object_get(s->texts, s->uri));
    json_t *list = json_array();
    for (int i = 0, end; i < found.count; i = end) {
        for (end = i + 1; end < found.count && found.items[end].severity == SEVERITY_NOTE;)
            end++;
        json_array_append_new(list,
                              diagnostic_of(c, s, &draft, found.items + i, found.items + end));
    }
    publish(s, list);
}

static void check_or_say_why(Context *c, Server *s)
{
    Arena mark = c->arena;
    if (protect(c, check, s))
        publish(s, json_pack("[{so so}]", "range", range_of((Loc){0}), "message",
                             string_of(c, c->message)));
    forget_failure(c);
    arena_rewind(&c->arena, mark);
}

static void take_text(Context *c, void *data)
{
    Server *s = data;
    const json_t *changes = json_object_get(s->params, "contentChanges");
    const json_t *holder = changes ? json_array_get(changes, json_array_size(changes) - 1)
                                   : json_object_get(s->params, "textDocument");
    json_t *text = json_object_get(holder, "text");
    if (json_is_string(text) && json_object_set(s->texts, s->uri, text) == 0)
        check_or_say_why(c, s);
}

/* Any of them may import the file that was saved. */
static void check_all(Context *c, void *data)
{
    Server *s = data;
    for (void *at = json_object_iter(s->texts); at; at = json_object_iter_next(s->texts, at)) {
        s->uri = json_object_iter_key(at);
        check_or_say_why(c, s);
    }
}

static void forget_text(Context *c, void *data)
{
    (void)c;
    Server *s = data;
    json_object_del(s->texts, s->uri);
    json_object_del(s->parsed, s->uri);
    publish(s, json_array());
}

static void hover(Context *c, void *data)
{
    Server *s = data;
    Draft draft = draft_of(c, s, s->texts);
    Loc name = name_under(c, draft.source, cursor(s, &draft));
    const char *text = name.source ? describe_name(c, &draft, name) : "";
    if (*text)
        s->result = json_pack("{s{ss so} so}", "contents", "kind", "markdown", "value",
                              string_of(c, format_string(c, "```text\n%s```", text)), "range",
                              range_of(name));
}

static void define(Context *c, void *data)
{
    Server *s = data;
    Draft draft = draft_of(c, s, s->texts);
    Loc name = name_under(c, draft.source, cursor(s, &draft));
    const KnownName *known = name.source ? resolve_name(c, &draft, name) : NULL;
    s->result = known ? location_of(c, s, known->declaration) : NULL;
}

/* A statement that is half typed does not parse, so the names come from before it was begun. */
static void complete(Context *c, void *data)
{
    static const int kinds[] = {[NAME_FUNCTION] = 3, [NAME_VALUE] = 6, [NAME_KEYWORD] = 14};
    Server *s = data;
    Draft draft = draft_of(c, s, s->parsed);
    KnownNames known = names_in_scope(c, &draft, cursor(s, &draft));
    s->result = json_array();
    for (const KnownName *name = known.items; name < known.items + known.count; name++)
        json_array_append_new(s->result, json_pack("{ss si ss*}", "label", name->text, "kind",
                                                   kinds[name->kind], "detail", name->usage));
}

static void format(Context *c, void *data)
{
    Server *s = data;
    const Source *source = draft_of(c, s, s->texts).source;
    const char *text = lay_out(c, source).data;
    s->result = strcmp(text, source->text) == 0
                    ? json_array()
                    : json_pack("[{so ss}]", "range", range_of((Loc){source, 0, source->size}),
                                "newText", text);
}

static void initialize(Context *c, void *data)
{
    (void)c;
    Server *s = data;
    s->result = json_pack("{s{ss ss} s{s{sb si sb} sb sb sb s{}}}", "serverInfo", "name", "tilec",
                          "version", tile_version(), "capabilities", "textDocumentSync",
                          "openClose", true, "change", SYNC_WHOLE_TEXT, "save", true,
                          "hoverProvider", true, "definitionProvider", true,
                          "documentFormattingProvider", true, "completionProvider");
}

static void shut_down(Context *c, void *data)
{
    (void)c;
    ((Server *)data)->shut_down = true;
}

static const struct {
    const char *name;
    void (*answer)(Context *, void *);
} methods[] = {
    {"initialize", initialize},
    {"shutdown", shut_down},
    {"textDocument/didOpen", take_text},
    {"textDocument/didChange", take_text},
    {"textDocument/didSave", check_all},
    {"textDocument/didClose", forget_text},
    {"textDocument/hover", hover},
    {"textDocument/definition", define},
    {"textDocument/completion", complete},
    {"textDocument/formatting", format},
};

static void refuse(json_t *id, int code, const char *why)
{
    send_message(json_pack("{sO? s{si ss}}", "id", id, "error", "code", code, "message", why));
}

/* A question about text that does not compile has a null answer. */
static void answer(Context *c, Server *s, const char *method, const json_t *message)
{
    json_t *id = json_object_get(message, "id");
    int row = 0;
    while (row < COUNT_OF(methods) && strcmp(methods[row].name, method) != 0)
        row++;
    if (row == COUNT_OF(methods)) {
        if (id)
            refuse(id, METHOD_NOT_FOUND, "tilec has no such method");
        return;
    }
    s->params = json_object_get(message, "params");
    s->uri = json_string_value(json_object_get(json_object_get(s->params, "textDocument"), "uri"));
    s->uri = s->uri ? s->uri : "";
    s->result = NULL;
    Arena mark = c->arena;
    if (protect(c, methods[row].answer, s) == FAILURE_INTERNAL)
        fputs(c->message, stderr);
    forget_failure(c);
    arena_rewind(&c->arena, mark);
    if (id)
        send_message(json_pack("{sO sO?}", "id", id, "result", s->result));
    json_decref(s->result);
}

static void serve(Context *c, void *data)
{
    json_t *message;
    for (bool done = false; !done && receive_message(c, &message); json_decref(message)) {
        const char *method = json_string_value(json_object_get(message, "method"));
        if (!message)
            refuse(NULL, PARSE_ERROR, "the message is not JSON");
        else if (!method)
            refuse(json_object_get(message, "id"), INVALID_REQUEST, "the message has no method");
        else if (strcmp(method, "exit") == 0)
            done = true;
        else
            answer(c, data, method, message);
    }
}

void serve_editor(Command *command)
{
    Options *options = &command->options;
    Arches arches = {0};
    if (options->arch && read_arches(options->arch, &arches, &command->error))
        fail_usage(command, "%s", command->error.message);
    options->arch = arches.names[0];
    command->c->color = false;
    Server server = {.options = options, .texts = json_object(), .parsed = json_object()};
    Failure failure = protect(command->c, serve, &server);
    json_decref(server.texts);
    json_decref(server.parsed);
    if (failure)
        unwind(command->c, failure);
    command->exit_status = server.shut_down ? 0 : EXIT_ERROR;
}
