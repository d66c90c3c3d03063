/* Builds the syntax tree for the grammar, and answers questions about it. */
#include "frontend/syntax/parsing.h"

#include <string.h>

enum { NODE_BATCH = 64, FIRST_BUCKET_COUNT = 256, MAX_NAME_LENGTH = 255, MAX_QUOTED = 200 };

static Name **bucket_of(const Syntax *syntax, const char *text, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * 0x100000001b3;
    return &syntax->buckets[(hash ^ hash >> 32) & (uint64_t)(syntax->bucket_count - 1)];
}

static Name *search_bucket(Name *name, const char *text, size_t length)
{
    while (name && (strncmp(name->text, text, length) != 0 || name->text[length]))
        name = name->next_in_bucket;
    return name;
}

static void grow_buckets(Context *c, Syntax *syntax)
{
    syntax->bucket_count = MAX(FIRST_BUCKET_COUNT, 4 * syntax->bucket_count);
    syntax->buckets = NEW_ARRAY(c, Name *, syntax->bucket_count);
    for (int i = 0; i < syntax->names.count; i++) {
        Name *name = syntax->names.items[i];
        Name **bucket = bucket_of(syntax, name->text, strlen(name->text));
        name->next_in_bucket = *bucket;
        *bucket = name;
    }
}

Name *intern_name(Context *c, Syntax *syntax, const char *text, size_t length)
{
    if (syntax->names.count == syntax->bucket_count)
        grow_buckets(c, syntax);
    Name **bucket = bucket_of(syntax, text, length);
    Name *name = search_bucket(*bucket, text, length);
    if (name)
        return name;
    name = allocate(c, 1, sizeof(Name) + length + 1);
    name->text = memcpy(name + 1, text, length);
    name->id = syntax->names.count;
    name->next_in_bucket = *bucket;
    PUSH(c, syntax->names, name);
    return *bucket = name;
}

const Name *find_name(const Syntax *syntax, const char *text)
{
    size_t length = strlen(text);
    return search_bucket(*bucket_of(syntax, text, length), text, length);
}

const Node *visible_definition(const Syntax *syntax, const Name *name, const Source *source)
{
    const Node *definition = name->definition;
    if (definition && syntax->sees[source->index][definition->loc.source->index])
        return definition;
    return NULL;
}

const char *node_text(Context *c, const Node *node)
{
    const char *at = node->loc.source->text + node->loc.begin;
    const char *end = node->loc.source->text + node->loc.end;
    char *text = NEW_ARRAY(c, char, end - at + 1), *out = text;
    for (bool comment = false; at < end; at++) {
        comment = *at == '#' || (comment && *at != '\n');
        if (!comment && (unsigned char)*at > ' ')
            *out++ = *at;
        else if (out > text && out[-1] != ' ')
            *out++ = ' ';
    }
    return text;
}

bool any_name(const Node *node, NameVisitor *visit, void *data)
{
    for (; node; node = node->left) {
        if (node->kind == NODE_NAME)
            return visit(node, data);
        if ((node->kind == NODE_SLICE || node->kind == NODE_WINDOW) &&
            any_name(node->step, visit, data))
            return true;
        EACH_NODE(item, node->items)
            if (any_name(item, visit, data))
                return true;
    }
    return false;
}

static bool is_name(const Node *node, void *name)
{
    return node->name == name;
}

bool mentions_name(const Node *node, const Name *name)
{
    return any_name(node, is_name, (void *)name);
}

noreturn void fail_too_deep(Parser *p, Loc loc)
{
    fail_at(p->c, loc, "nested too deep: the limit is %d levels of nesting", MAX_NESTING);
}

static bool is_statement(const Node *node)
{
    return node->kind >= NODE_LET;
}

/* Counts the chain `children` as lying `levels` below `node`. */
static void nest(Parser *p, Node *node, const Node *children, int levels)
{
    EACH_NODE(child, children) {
        int depth = is_statement(child) == is_statement(node) ? child->depth + levels : 0;
        if (depth > MAX_NESTING)
            fail_too_deep(p, node->loc);
        node->depth = (uint8_t)MAX(node->depth, depth);
    }
}

Node *new_node(Parser *p, NodeKind kind, Loc loc, Node *left, Node *right)
{
    if (p->spare_count == 0) {
        p->spare = NEW_ARRAY(p->c, Node, NODE_BATCH);
        p->spare_count = NODE_BATCH;
    }
    Node *node = &p->spare[--p->spare_count];
    p->syntax->node_count++;
    *node = (Node){.kind = (uint8_t)kind, .loc = loc, .left = left, .right = right};
    bool chain = kind == NODE_BINARY && left->kind == NODE_BINARY && !left->parenthesized;
    nest(p, node, left, !chain);
    nest(p, node, right, kind != NODE_FN);
    return node;
}

Node *named_node(Parser *p, NodeKind kind, Loc loc, Name *name, Node *left, Node *right)
{
    if (strnlen(name->text, MAX_NAME_LENGTH + 1) > MAX_NAME_LENGTH)
        syntax_error(p, loc, "this name is longer than the limit of %d characters",
                     MAX_NAME_LENGTH);
    Node *node = new_node(p, kind, loc, left, right);
    node->name = name;
    return node;
}

Node *function_node(Parser *p, Loc loc, Name *name, Node *params, Node *body)
{
    EACH_NODE(param, params)
        if (param->kind == NODE_KEYWORD && param->next && param->next->kind != NODE_KEYWORD)
            syntax_error(p, param->next->loc, "`%s` needs a default, since it follows one that has",
                         param->next->name->text);
    return named_node(p, NODE_FN, loc, name, params, body);
}

static bool is_bare(const Node *node, NodeKind kind)
{
    return node->kind == kind && !node->parenthesized;
}

static bool compares(Operator op)
{
    return op >= OPERATOR_EQUAL && op <= OPERATOR_AT_LEAST;
}

/* In `a > 1 & a < 5`, what is compared twice is `1 & a`. */
static void report_chain(Parser *p, Loc loc, const Node *middle)
{
    bool is_and = middle->op == OPERATOR_BIT_AND;
    if (!is_bare(middle, NODE_BINARY) || (!is_and && middle->op != OPERATOR_BIT_OR)) {
        syntax_error(p, loc, "comparisons do not chain; write `a < b and b < c`");
        return;
    }
    uint32_t end = middle->left->loc.end, begin = middle->right->loc.begin;
    Node first = {.loc = {loc.source, loc.begin, MIN(end, loc.begin + MAX_QUOTED)}};
    Node second = {.loc = {loc.source, begin, MIN(loc.end, begin + MAX_QUOTED)}};
    syntax_error(p, loc, "`%s` binds tighter than a comparison; write `%s %s %s`",
                 is_and ? "&" : "|", node_text(p->c, &first), is_and ? "and" : "or",
                 node_text(p->c, &second));
}

Node *operator_node(Parser *p, Operator op, Loc loc, Node *left, Node *right)
{
    if (right && is_bare(right, NODE_CAST))
        syntax_error(p, right->loc,
                     "add parentheses to say what `as` converts: `(a + b) as T` for the result, "
                     "or `a + (b as T)` for the right operand");
    if (compares(op) && is_bare(left, NODE_BINARY) && compares(left->op))
        report_chain(p, loc, left->right);
    if (right && op != OPERATOR_AND && op != OPERATOR_OR && is_bare(right, NODE_UNARY) &&
        right->op == OPERATOR_NOT)
        syntax_error(p, right->loc, "`not` binds loosely, and needs parentheses here");
    Node *node = new_node(p, right ? NODE_BINARY : NODE_UNARY, loc, left, right);
    node->op = (uint8_t)op;
    return node;
}

Node *slice_node(Parser *p, Loc loc, Node *low, Node *high, Node *step)
{
    while (!low && p->source->text[loc.begin] != ':' && loc.begin < loc.end)
        loc.begin++;
    Node *node = new_node(p, NODE_SLICE, loc, low, high);
    node->step = step;
    nest(p, node, step, 1);
    return node;
}

Node *if_node(Parser *p, Loc loc, Node *condition, Node *body, Node *otherwise)
{
    Node *node = new_node(p, NODE_IF, loc, condition, body);
    node->otherwise = otherwise;
    nest(p, node, otherwise, 1);
    return node;
}

Node *assignment_node(Parser *p, Operator op, Loc loc, Node *targets, Node *values)
{
    EACH_NODE(target, targets)
        if (!is_bare(assigned_name(target), NODE_NAME))
            syntax_error(p, target->loc,
                         "only a `var` can be assigned, whole or with one list of subscripts");
    if (op != OPERATOR_NONE && targets->next)
        syntax_error(p, loc, "an assignment with an operator takes one name");
    Node *node = new_node(p, NODE_ASSIGN, loc, targets, values);
    node->op = (uint8_t)op;
    return node;
}

Node *call_statement(Parser *p, Node *expressions)
{
    if (expressions->kind == NODE_CALL && !expressions->next)
        return expressions;
    syntax_error(p, expressions->loc,
                 "this value is not used; a statement is a call, a declaration or an assignment");
    return NULL;
}

/* An operator and the parentheses around it are one level. */
Node *parenthesize(Parser *p, Node *node, Loc loc)
{
    if (node->parenthesized || node->depth == 0) {
        if (node->depth == MAX_NESTING)
            fail_too_deep(p, loc);
        node->depth++;
    }
    node->parenthesized = true;
    node->loc = loc;
    return node;
}

Nodes append_node(Nodes nodes, Node *node)
{
    if (!node)
        return nodes;
    if (nodes.last)
        nodes.last->next = node;
    return (Nodes){nodes.first ? nodes.first : node, node};
}

ParamSyntax list_parameter(Parser *p, Loc loc, ParamSyntax length, ParamSyntax member)
{
    if (!length.extents || length.extents->next || length.batched) {
        syntax_error(p, loc,
                     "a list has one length, then its members' extents: `f32[count][m, n]`");
        return member;
    }
    ((Node *)length.extents)->next = (Node *)member.extents;
    return (ParamSyntax){.extents = length.extents, .list = true, .batched = member.batched};
}

void add_parameter(Parser *p, ParamSyntax param, const Node *mode)
{
    if (mode) {
        bool out = strcmp(mode->name->text, "out") == 0;
        if (!out && strcmp(mode->name->text, "inout") != 0)
            syntax_error(p, mode->loc, "expected `out` or `inout` before the type");
        else if (param.kind == PARAM_SCALAR)
            syntax_error(p, mode->loc,
                         "a scalar cannot be `%s`; for one value, use an array of rank 0: `%s[]`",
                         mode->name->text, param.type->name->text);
        param.kind = out ? PARAM_OUT : PARAM_INOUT;
    }
    PUSH(p->c, p->kernel->params, param);
}
