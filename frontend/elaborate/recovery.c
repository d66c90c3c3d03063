/* Several errors in one run. After an error the body is elaborated afresh, without the statement of
 * the kernel that failed, so nothing half made needs repair and a right program pays nothing.
 *
 * No error is reported that may follow from another. The names that a failed statement would have
 * set are *spoiled*, and a statement that mentions one is passed over too:
 *
 *     let v = lod(x);        reported
 *     let w = v * 2;         passed over, and so is each use of w
 *     store(y, lod(x));      the same error about the same name, which is not said again */
#include "frontend/elaborate/elaborator.h"

#include <string.h>

/* The rounds stop early for a large kernel, so that it is refused about as fast as with one. */
enum { MAX_ERRORS = 12, MAX_ROUNDS = 64, STEPS_FOR_RECOVERY = MAX_OPERATIONS / 4 };

typedef struct {
    const Node *subject;
    const char *message;
} Error;

struct Recovery {
    Function *(*run)(Elaborator *e, const Variant *variant);
    const Variant *variant;
    Elaborator *e;
    Function *result;
    LIST(const Node *) failed;
    LIST(Error) errors;
};

/* The `x` of `x`, `x[i][j]` or `x(a)`; any other node is its own subject. */
static const Node *subject_of(const Node *node)
{
    while (node && node->kind == NODE_INDEX)
        node = node->left;
    return node;
}

static bool is_named(const Node *node)
{
    return node && (node->kind == NODE_NAME || node->kind == NODE_CALL);
}

void drop_if_repeated(Elaborator *e, const Node *at, const char *message)
{
    Recovery *r = e->recovery;
    const Node *subject = subject_of(at);
    if (!r)
        return;
    for (int i = 0; i < r->errors.count; i++) {
        const Node *earlier = r->errors.items[i].subject;
        if (earlier == subject ||
            (is_named(earlier) && is_named(subject) && earlier->name == subject->name &&
             strcmp(r->errors.items[i].message, message) == 0))
            unwind(e->c, FAILURE_SOURCE);
    }
    PUSH(e->c, r->errors, (Error){subject, format_string(e->c, "%s", message)});
}

static bool is_spoiled(const Node *name, void *e)
{
    const Slot *slot = find_slot(e, name->name);
    return slot && slot->spoiled;
}

static bool mentions_spoiled(Elaborator *e, const Node *node)
{
    if (node->kind == NODE_FOR || node->kind == NODE_WHILE || node->kind == NODE_IF)
        return any_name(node->left, is_spoiled, e);
    EACH_NODE(target, node->kind == NODE_ASSIGN ? node->targets : NULL)
        if (any_name(target, is_spoiled, e))
            return true;
    EACH_NODE(item, node->items)
        if (any_name(item, is_spoiled, e))
            return true;
    return false;
}

static void spoil(Elaborator *e, const Node *name, bool declares)
{
    Slot *slot = find_slot(e, name->name);
    if (!slot || (declares && slot->kind != SLOT_VAR))
        slot = declare_slot(e, name, SLOT_LET, integer_item(0));
    slot->spoiled = true;
}

/* `merge` would miss the loop that should have left these. */
static void spoil_assigned(Elaborator *e, const Node *node)
{
    spend(e, node, 1);
    EACH_NODE(target, node->kind == NODE_ASSIGN ? node->targets : NULL) {
        Slot *slot = find_slot(e, assigned_name(target)->name);
        if (slot)
            slot->spoiled = true;
    }
    bool has_body = node->kind >= NODE_FOR && node->kind <= NODE_IF;
    EACH_NODE(inner, has_body ? node->body : NULL)
        spoil_assigned(e, inner);
    EACH_NODE(inner, node->kind == NODE_IF ? node->otherwise : NULL)
        spoil_assigned(e, inner);
}

/* Whether it holds a jump that a static condition could make certain. */
static bool may_jump(const Node *node)
{
    if (node->kind != NODE_IF)
        return node->kind >= NODE_RETURN && node->kind <= NODE_CONTINUE;
    for (int side = 0; side < 2; side++)
        EACH_NODE(inner, side ? node->otherwise : node->body)
            if (may_jump(inner))
                return true;
    return false;
}

bool pass_over(Elaborator *e, const Node **statement)
{
    const Node *node = *statement;
    const Recovery *r = e->recovery;
    if (e->frame->fn)
        return false;
    bool failed = false;
    for (int i = 0; i < r->failed.count; i++)
        failed |= r->failed.items[i] == node;
    spend(e, node, 1 + (int)(node->loc.end - node->loc.begin) / 16);
    if (!failed && !mentions_spoiled(e, node))
        return false;
    bool declares = node->kind >= NODE_LET && node->kind <= NODE_CONST;
    EACH_NODE(target, declares || (failed && node->kind == NODE_ASSIGN) ? node->targets : NULL)
        spoil(e, assigned_name(target), declares);
    if (node->kind == NODE_FOR)
        spoil_assigned(e, node);
    while (may_jump(node) && (*statement)->next)
        *statement = (*statement)->next;
    return true;
}

static void run_round(Context *c, void *data)
{
    Recovery *r = data;
    r->e = new_elaborator(c, r->variant->kernel->syntax);
    r->e->recovery = r;
    r->e->is_retry = r->failed.count > 0;
    r->result = r->run(r->e, r->variant);
}

Function *elaborate_with_recovery(Context *c, const Variant *variant,
                                  Function *(*run)(Elaborator *, const Variant *))
{
    Recovery r = {.run = run, .variant = variant};
    Failure failure = protect(c, run_round, &r);
    if (!failure)
        return r.result;
    if (failure != FAILURE_SOURCE)
        unwind(c, failure);
    for (int steps = 0; failure == FAILURE_SOURCE && r.e->statement;) {
        steps += r.e->steps;
        if (r.errors.count == MAX_ERRORS)
            note_at(c, (Loc){0}, "stopping after %d errors", MAX_ERRORS);
        if (r.errors.count == MAX_ERRORS || r.failed.count == MAX_ROUNDS ||
            steps > STEPS_FOR_RECOVERY)
            break;
        PUSH(c, r.failed, r.e->statement);
        failure = protect(c, run_round, &r);
    }
    unwind(c, failure == FAILURE_MEMORY ? failure : FAILURE_SOURCE);
}
