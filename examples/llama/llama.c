/* Continues a prompt of token ids with a Llama or Qwen checkpoint, taking the likeliest each time.
 *
 *     llama llama.tile FOLDER COUNT ID...
 *
 * It prints up to COUNT ids as they come, and then on standard error where the time went. */
#include "checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PAGE = 64, MAX_TOKENS = 1 << 20 }; /* PAGE is as in llama.tile */

static TileError error;

static void check(TileStatus status)
{
    if (status != TILE_OK)
        die("%s", error.message);
}

static void *need(void *handle)
{
    check(handle ? TILE_OK : error.code);
    return handle;
}

/* ---- Arrays on the GPU. A TileArg is all that one needs to be. ---- */

#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define NEW(type, ...) new_array(type, LIST(int64_t, __VA_ARGS__))

static size_t size_of(TileArg dense)
{
    return (size_t)(dense.extents[0] * dense.strides[0]) * tile_type_size(dense.type);
}

static TileArg new_array(TileType type, const int64_t *extents, int rank)
{
    TileArg x = tile_array(NULL, type, rank, extents, NULL);
    x.value.data = need(tile_device_alloc(0, size_of(x), &error));
    return x;
}

static TileArg filled(TileArg x, const void *host)
{
    check(tile_copy_to_device(x.value.data, host, size_of(x), &error));
    return x;
}

/* x[first +: count] along an axis. Of none, this and at() give none. */
static TileArg slice(TileArg x, int axis, int64_t first, int64_t count)
{
    if (x.kind == TILE_ARG_ARRAY) {
        x.value.data = (char *)x.value.data + first * x.strides[axis] * tile_type_size(x.type);
        x.extents[axis] = count;
    }
    return x;
}

/* x[i] */
static TileArg at(TileArg x, int64_t i)
{
    void *data = slice(x, 0, i, 1).value.data;
    return x.kind ? tile_array(data, x.type, x.rank - 1, x.extents + 1, x.strides + 1) : x;
}

/* Each row of a dense array as one axis. */
static TileArg flat(TileArg x)
{
    return tile_array_2d(x.value.data, x.type, x.extents[0], x.strides[0]);
}

/* ---- The weights. Those of a layer have the layer as their first axis, or are none. ---- */

typedef struct {
    Config c;
    TileArg embeddings, gain, head, frequencies;
    TileArg attention_gain, qkv, qkv_bias, head_gains, output, output_bias, mlp_gain, gate, up,
        down;
} Model;

static TileArg load(const Checkpoint *from, const char *name, TileArg x)
{
    return filled(x, checkpoint_tensor(from, name, x));
}

static void load_part(const Checkpoint *from, int layer, const char *part, TileArg x)
{
    char name[128];
    snprintf(name, sizeof name, "model.layers.%d.%s", layer, part);
    if (x.kind)
        load(from, name, x);
}

static void load_layer(const Checkpoint *from, const Model *m, int i)
{
    int64_t q = m->c.heads * m->c.head_size, k = m->c.key_heads * m->c.head_size;
    load_part(from, i, "input_layernorm.weight", at(m->attention_gain, i));
    load_part(from, i, "self_attn.q_proj.weight", slice(at(m->qkv, i), 0, 0, q));
    load_part(from, i, "self_attn.k_proj.weight", slice(at(m->qkv, i), 0, q, k));
    load_part(from, i, "self_attn.v_proj.weight", slice(at(m->qkv, i), 0, q + k, k));
    load_part(from, i, "self_attn.q_proj.bias", slice(at(m->qkv_bias, i), 0, 0, q));
    load_part(from, i, "self_attn.k_proj.bias", slice(at(m->qkv_bias, i), 0, q, k));
    load_part(from, i, "self_attn.v_proj.bias", slice(at(m->qkv_bias, i), 0, q + k, k));
    load_part(from, i, "self_attn.q_norm.weight", at(at(m->head_gains, i), 0));
    load_part(from, i, "self_attn.k_norm.weight", at(at(m->head_gains, i), 1));
    load_part(from, i, "self_attn.o_proj.weight", at(m->output, i));
    load_part(from, i, "self_attn.o_proj.bias", at(m->output_bias, i));
    load_part(from, i, "post_attention_layernorm.weight", at(m->mlp_gain, i));
    load_part(from, i, "mlp.gate_proj.weight", at(m->gate, i));
    load_part(from, i, "mlp.up_proj.weight", at(m->up, i));
    load_part(from, i, "mlp.down_proj.weight", at(m->down, i));
}

static Model load_model(const Checkpoint *from, Config c)
{
    TileType t = c.type;
    int64_t qkv = (c.heads + 2 * c.key_heads) * c.head_size;
    Model m = {
        .c = c,
        .embeddings = load(from, "model.embed_tokens.weight", NEW(t, c.vocabulary, c.width)),
        .gain = load(from, "model.norm.weight", NEW(t, c.width)),
        .frequencies = filled(NEW(TILE_F32, c.head_size / 2), c.frequencies),
        .attention_gain = NEW(t, c.layers, c.width),
        .qkv = NEW(t, c.layers, qkv, c.width),
        .qkv_bias = c.has_qkv_bias ? NEW(t, c.layers, qkv) : tile_none(),
        .head_gains = c.has_head_norms ? NEW(t, c.layers, 2, c.head_size) : tile_none(),
        .output = NEW(t, c.layers, c.width, c.heads * c.head_size),
        .output_bias = c.has_output_bias ? NEW(t, c.layers, c.width) : tile_none(),
        .mlp_gain = NEW(t, c.layers, c.width),
        .gate = NEW(t, c.layers, c.inner_width, c.width),
        .up = NEW(t, c.layers, c.inner_width, c.width),
        .down = NEW(t, c.layers, c.width, c.inner_width),
    };
    m.head = c.is_tied ? m.embeddings : load(from, "lm_head.weight", NEW(t, c.vocabulary, c.width));
    for (int i = 0; i < c.layers; i++)
        load_layer(from, &m, i);
    return m;
}

/* ---- A pass: the whole model, recorded once, from some tokens to the one that follows. ---- */

typedef struct {
    const Model *model;
    TileModule *kernels;
    TileKernel *argmax;
    TileArg cache, table, next;
} Session;

typedef struct {
    const Session *session;
    TileSequence *sequence;
    TileArg tokens, positions, h, normalized, qkv, attended, inner, logits;
} Pass;

#define ADD(pass, name, ...) add(pass, name, LIST(TileArg, __VA_ARGS__))

static void add(const Pass *p, const char *name, const TileArg *args, size_t count)
{
    TileKernel *kernel = need(tile_module_kernel(p->session->kernels, name, &error));
    check(tile_sequence_add(p->sequence, kernel, args, count, &error));
}

/* What a product may have besides its operands. Those left out are zeros, which is none. */
typedef struct {
    TileArg gain, y, h, bias, up;
} Rest;

static void project(const Pass *p, TileArg x, TileArg weight, Rest r)
{
    TileArg eps = tile_float(p->session->model->c.eps);
    if (x.extents[0] == 1) {
        ADD(p, "project_row", x, weight, r.y, r.h, r.bias, r.up, r.gain, eps);
        return;
    }
    if (r.gain.kind)
        ADD(p, "normalize", x, r.gain, p->normalized, eps);
    ADD(p, "project", r.gain.kind ? p->normalized : x, weight, r.y, r.h, r.bias, r.up);
}

static void record(const Pass *p, bool is_prompt)
{
    const Model *m = p->session->model;
    const Config *c = &m->c;
    int64_t rows = p->tokens.extents[0];
    TileArg cache = p->session->cache, table = p->session->table, eps = tile_float(c->eps);
    TileArg q = slice(p->qkv, 2, 0, c->heads), k = slice(p->qkv, 2, c->heads, c->key_heads);
    TileArg v = slice(p->qkv, 2, c->heads + c->key_heads, c->key_heads);
    table.extents[0] = rows; /* which are all of one sequence */
    table.strides[0] = 0;

    ADD(p, "embed", p->tokens, m->embeddings, p->h);
    for (int i = 0; i < c->layers; i++) {
        int own = is_prompt ? 0 : i;
        project(
            p, p->h, at(m->qkv, i),
            (Rest){at(m->attention_gain, i), flat(at(p->qkv, own)), .bias = at(m->qkv_bias, i)});
        if (is_prompt) {
            ADD(p, "remember", q, k, v, slice(cache, 0, i, 1), table, p->positions, m->frequencies,
                slice(m->head_gains, 0, i, 1), eps);
            ADD(p, "attend_prompt", at(q, own), at(k, own), at(v, own), p->attended);
        } else {
            ADD(p, "attend_cache", at(q, own), at(k, own), at(v, own), p->attended, at(cache, i),
                table, p->positions, m->frequencies, at(m->head_gains, i), eps);
        }
        project(p, flat(p->attended), at(m->output, i),
                (Rest){.h = p->h, .bias = at(m->output_bias, i)});
        project(p, p->h, at(m->gate, i), (Rest){at(m->mlp_gain, i), p->inner, .up = at(m->up, i)});
        project(p, p->inner, at(m->down, i), (Rest){.h = p->h});
    }
    if (!is_prompt)
        ADD(p, "remember", q, k, v, cache, table, p->positions, m->frequencies, m->head_gains, eps);
    project(p, slice(p->h, 0, rows - 1, 1), m->head, (Rest){.gain = m->gain, .y = p->logits});
    check(tile_sequence_add(p->sequence, p->session->argmax,
                            LIST(TileArg, p->logits, p->session->next), &error));
}

static Pass new_pass(const Session *session, int64_t rows, bool is_prompt)
{
    const Config *c = &session->model->c;
    Pass p = {
        .session = session,
        .sequence = need(tile_sequence_new(&error)),
        .tokens = NEW(TILE_I32, rows),
        .positions = NEW(TILE_I32, rows),
        .h = NEW(TILE_F32, rows, c->width),
        .normalized = NEW(c->type, rows, c->width),
        .qkv = NEW(c->type, is_prompt ? 1 : c->layers, rows, c->heads + 2 * c->key_heads,
                   c->head_size),
        .attended = NEW(c->type, rows, c->heads, c->head_size),
        .inner = NEW(c->type, rows, c->inner_width),
        .logits = NEW(TILE_F32, 1, c->vocabulary),
    };
    record(&p, is_prompt);
    return p;
}

static int32_t run(const Pass *p, const int32_t *tokens, const int32_t *positions)
{
    int32_t next;
    filled(p->tokens, tokens);
    filled(p->positions, positions);
    check(tile_sequence_launch(p->sequence, NULL, &error));
    check(tile_sequence_synchronize(p->sequence, NULL, &error));
    check(tile_copy_to_host(&next, p->session->next.value.data, sizeof next, &error));
    return next;
}

static void free_pass(const Pass *p)
{
    const TileArg arrays[] = {p->tokens, p->positions, p->h,     p->normalized,
                              p->qkv,    p->attended,  p->inner, p->logits};
    tile_sequence_free(p->sequence);
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        check(tile_device_free(arrays[i].value.data, &error));
}

/* ---- The program ---- */

static int32_t parse_number(const char *text, long least, long most)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        die("'%s' is not a number from %ld to %ld", text, least, most);
    return (int32_t)value;
}

/* Since the last call. */
static double seconds(void)
{
    static double last;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double before = last;
    last = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    return last - before;
}

int main(int argc, char **argv)
{
    static int32_t prompt[MAX_TOKENS], ramp[MAX_TOKENS];
    int32_t length = argc - 4;
    if (length < 1 || length >= MAX_TOKENS)
        die("usage: llama llama.tile FOLDER COUNT ID...");
    seconds();
    Config c;
    Checkpoint *checkpoint = checkpoint_open(argv[2], &c);
    int32_t count = parse_number(argv[3], 1, MAX_TOKENS - length);
    for (int32_t i = 0; i < length; i++)
        prompt[i] = parse_number(argv[4 + i], 0, c.vocabulary - 1);
    for (int32_t i = 0; i < length + count; i++)
        ramp[i] = i;
    Model model = load_model(checkpoint, c);
    double loading = seconds();

    TileModule *shipped = need(tile_module_open_shipped("argmax", NULL, &error));
    int64_t pages = (length + count + PAGE - 1) / PAGE;
    Session session = {
        .model = &model,
        .kernels = need(tile_module_open(argv[1], NULL, &error)),
        .argmax = need(tile_module_kernel(shipped, "argmax", &error)),
        .cache = NEW(c.type, c.layers, 2, pages, c.key_heads, PAGE, c.head_size),
        .table = filled(NEW(TILE_I32, 1, pages), ramp),
        .next = NEW(TILE_I32, 1),
    };
    Pass pass = new_pass(&session, length, true);
    int32_t token = run(&pass, prompt, ramp), made = 0;
    double first = seconds();
    free_pass(&pass);

    pass = new_pass(&session, 1, false);
    while (!checkpoint_stops_at(checkpoint, token)) {
        printf("%d\n", token);
        fflush(stdout);
        if (++made == count)
            break;
        token = run(&pass, &token, &ramp[length + made - 1]);
    }
    fprintf(stderr,
            "%.2f s to start CUDA and load, %.2f s to the first token, %.2f s to the last\n",
            loading, first, seconds());
    free_pass(&pass);
    tile_module_close(session.kernels);
    tile_module_close(shipped);
    checkpoint_close(checkpoint);
    return 0;
}
