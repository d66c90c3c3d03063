/* Continues a prompt of token ids with a Llama or Qwen checkpoint, taking the likeliest each time.
 *
 *     llama llama.tile FOLDER COUNT ID...
 *
 * It prints up to COUNT ids as they come, and then on standard error where the time went. */
#include "checkpoint.h"

#include <inttypes.h>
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

static size_t bytes_of(TileType type, int64_t count)
{
    return (size_t)count * tile_type_bits(type) / 8;
}

static size_t size_of(TileArg dense)
{
    return bytes_of(dense.type, dense.extents[0] * dense.strides[0]);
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

static void free_arrays(const TileArg *arrays, size_t count)
{
    for (size_t i = 0; i < count; i++)
        check(tile_device_free(arrays[i].value.data, &error));
}

/* x[first +: count] along an axis. Of none, this and at() give none. */
static TileArg slice(TileArg x, int axis, int64_t first, int64_t count)
{
    if (x.kind == TILE_ARG_ARRAY) {
        x.value.data = (char *)x.value.data + bytes_of(x.type, first * x.strides[axis]);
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

/* [n, k]. With 4 bits they are (codes - zero_points) * scales, eight codes to a value, and those
 * two are [groups, n]. With act-order, `order` has the input's column for each of the k. */
typedef struct {
    TileArg values, scales, zero_points, order;
} Weights;

typedef struct {
    Config c;
    TileModule *repackers;
    TileArg embeddings, gain, head, frequencies;
    TileArg attention_gain, qkv_bias, head_gains, output_bias, mlp_gain;
    Weights qkv, output, gate, up, down;
} Model;

typedef struct {
    char text[128];
} Name;

static Name name_of(int layer, const char *part, const char *ending)
{
    Name name;
    snprintf(name.text, sizeof name.text, "model.layers.%d.%s%s", layer, part, ending);
    return name;
}

static Weights new_weights(const Config *c, int64_t n, int64_t k)
{
    const Quantization *how = &c->quantization;
    if (!how->method)
        return (Weights){.values = NEW(c->type, c->layers, n, k)};
    int64_t size = how->group_size ? how->group_size : k;
    if (k % size || size % 32 || n % 8)
        die("a layer is [%" PRId64 ", %" PRId64 "], which does not fit a `group_size` of %" PRId64,
            n, k, size);
    return (Weights){NEW(TILE_I32, c->layers, n, k / 8),
                     NEW(how->scale_type, c->layers, k / size, n),
                     NEW(TILE_U4, c->layers, k / size, n),
                     how->has_act_order ? NEW(TILE_I32, c->layers, k) : tile_none()};
}

static Weights weights_at(Weights w, int layer)
{
    return (Weights){at(w.values, layer), at(w.scales, layer), at(w.zero_points, layer),
                     at(w.order, layer)};
}

static Weights rows_of(Weights w, int64_t first, int64_t count)
{
    return (Weights){slice(w.values, 0, first, count), slice(w.scales, 1, first, count),
                     slice(w.zero_points, 1, first, count), w.order};
}

static TileArg load(const Checkpoint *from, const char *name, TileArg x)
{
    return filled(x, checkpoint_tensor(from, name, x));
}

static void load_part(const Checkpoint *from, int layer, const char *part, TileArg x)
{
    if (x.kind)
        load(from, name_of(layer, part, "").text, x);
}

/* A GPTQ layer's `g_idx`, on the GPU. With act-order this fills `w.order` too, from the groups of
 * the layer `like`, which has the same input. */
static TileArg load_groups(const Checkpoint *from, Name name, Name like, Weights w)
{
    int64_t k = 8 * w.values.extents[1], size = k / w.scales.extents[0], sorted = 0;
    TileArg on_gpu = NEW(TILE_I32, k);
    int32_t *order = zeroed(3 * size_of(on_gpu)), *groups = order + k, *keys = groups + k;
    for (int64_t i = 0; i < k; i++)
        groups[i] = keys[i] = (int32_t)(i / size);
    if (checkpoint_has(from, name.text))
        memcpy(groups, checkpoint_tensor(from, name.text, on_gpu), size_of(on_gpu));
    if (w.order.kind)
        memcpy(keys, checkpoint_tensor(from, like.text, on_gpu), size_of(on_gpu));
    for (int32_t group = 0; group < k / size; group++)
        for (int32_t i = 0; i < k; i++)
            if (keys[i] == group)
                order[sorted++] = i;
    for (int64_t i = 0; i < k; i++)
        if (groups[order[i]] != i / size || sorted < k)
            die("%s does not agree with `desc_act`, or with %s", name.text, like.text);
    if (w.order.kind)
        filled(w.order, order);
    filled(on_gpu, groups);
    free(order);
    return on_gpu;
}

static void load_weights(const Checkpoint *from, const Model *m, int layer, const char *part,
                         const char *like, Weights w)
{
    const Quantization *how = &m->c.quantization;
    if (!how->method) {
        load(from, name_of(layer, part, ".weight").text, w.values);
        return;
    }
    int64_t n = w.values.extents[0], k = 8 * w.values.extents[1], groups = w.scales.extents[0];
    const char *scales = checkpoint_tensor(from, name_of(layer, part, ".scales").text, w.scales);
    for (int64_t group = 0; group < groups; group++)
        filled(at(w.scales, group), scales + bytes_of(w.scales.type, group * n));

    bool is_awq = how->method == AWQ;
    TileArg zeros = load(from, name_of(layer, part, ".qzeros").text, NEW(TILE_I32, groups, n / 8));
    TileArg words = is_awq ? NEW(TILE_I32, k, n / 8) : NEW(TILE_I32, k / 8, n), g_idx = tile_none();
    load(from, name_of(layer, part, ".qweight").text, words);
    TileKernel *repack =
        need(tile_module_kernel(m->repackers, is_awq ? "repack_awq" : "repack_gptq", &error));
    if (is_awq) {
        check(tile_launch(repack, LIST(TileArg, words, zeros, w.values, w.zero_points), NULL,
                          &error));
    } else {
        g_idx =
            load_groups(from, name_of(layer, part, ".g_idx"), name_of(layer, like, ".g_idx"), w);
        TileArg offset = tile_int(how->zero_point_offset);
        check(tile_launch(
            repack, LIST(TileArg, words, zeros, g_idx, w.values, w.zero_points, w.order, offset),
            NULL, &error));
    }
    check(tile_synchronize(m->repackers, NULL, &error));
    free_arrays(LIST(TileArg, words, zeros, g_idx));
}

static void load_layer(const Checkpoint *from, const Model *m, int i)
{
    int64_t q = m->c.heads * m->c.head_size, k = m->c.key_heads * m->c.head_size;
    const char *queries = "self_attn.q_proj", *output = "self_attn.o_proj";
    const char *gate = "mlp.gate_proj", *down = "mlp.down_proj";
    Weights qkv = weights_at(m->qkv, i);
    load_part(from, i, "input_layernorm.weight", at(m->attention_gain, i));
    load_weights(from, m, i, queries, queries, rows_of(qkv, 0, q));
    load_weights(from, m, i, "self_attn.k_proj", queries, rows_of(qkv, q, k));
    load_weights(from, m, i, "self_attn.v_proj", queries, rows_of(qkv, q + k, k));
    load_part(from, i, "self_attn.q_proj.bias", slice(at(m->qkv_bias, i), 0, 0, q));
    load_part(from, i, "self_attn.k_proj.bias", slice(at(m->qkv_bias, i), 0, q, k));
    load_part(from, i, "self_attn.v_proj.bias", slice(at(m->qkv_bias, i), 0, q + k, k));
    load_part(from, i, "self_attn.q_norm.weight", at(at(m->head_gains, i), 0));
    load_part(from, i, "self_attn.k_norm.weight", at(at(m->head_gains, i), 1));
    load_weights(from, m, i, output, output, weights_at(m->output, i));
    load_part(from, i, "self_attn.o_proj.bias", at(m->output_bias, i));
    load_part(from, i, "post_attention_layernorm.weight", at(m->mlp_gain, i));
    load_weights(from, m, i, gate, gate, weights_at(m->gate, i));
    load_weights(from, m, i, "mlp.up_proj", gate, weights_at(m->up, i));
    load_weights(from, m, i, down, down, weights_at(m->down, i));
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
        .qkv = new_weights(&c, qkv, c.width),
        .qkv_bias = c.has_qkv_bias ? NEW(t, c.layers, qkv) : tile_none(),
        .head_gains = c.has_head_norms ? NEW(t, c.layers, 2, c.head_size) : tile_none(),
        .output = new_weights(&c, c.width, c.heads * c.head_size),
        .output_bias = c.has_output_bias ? NEW(t, c.layers, c.width) : tile_none(),
        .mlp_gain = NEW(t, c.layers, c.width),
        .gate = new_weights(&c, c.inner_width, c.width),
        .up = new_weights(&c, c.inner_width, c.width),
        .down = new_weights(&c, c.width, c.inner_width),
    };
    m.head = c.is_tied ? m.embeddings : load(from, "lm_head.weight", NEW(t, c.vocabulary, c.width));
    if (c.quantization.method)
        m.repackers = need(tile_module_open_shipped("repack_gptq", NULL, &error));
    for (int i = 0; i < c.layers; i++)
        load_layer(from, &m, i);
    tile_module_close(m.repackers);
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
    TileArg tokens, positions, h, normalized, reordered, qkv, attended, inner, logits;
} Pass;

#define ADD(pass, name, ...) add(pass, name, LIST(TileArg, __VA_ARGS__))

static void add(const Pass *p, const char *name, const TileArg *args, size_t count)
{
    TileKernel *kernel = need(tile_module_kernel(p->session->kernels, name, &error));
    check(tile_sequence_add(p->sequence, kernel, args, count, &error));
}

/* What a product may have besides its operands. Those left out are zeros, which is none. */
typedef struct {
    TileArg gain, y, h, bias;
    Weights up;
} Rest;

static void project(const Pass *p, TileArg x, Weights w, Rest r)
{
    TileArg eps = tile_float(p->session->model->c.eps);
    if (x.extents[0] == 1 && !w.scales.kind) {
        ADD(p, "project_row", x, w.values, r.y, r.h, r.bias, r.up.values, r.gain, eps);
        return;
    }
    if (x.extents[0] == 1 && !w.order.kind) {
        ADD(p, "project_row_w4", x, w.values, r.y, r.h, r.bias, r.up.values, w.scales,
            w.zero_points, r.up.scales, r.up.zero_points, r.gain, eps);
        return;
    }
    if (r.gain.kind) {
        ADD(p, "normalize", x, r.gain, p->normalized, eps);
        x = p->normalized;
    }
    if (w.order.kind) {
        TileArg reordered = slice(p->reordered, 1, 0, x.extents[1]);
        ADD(p, "reorder", x, w.order, reordered);
        x = reordered;
    }
    ADD(p, "project", x, w.values, r.y, r.h, r.bias, r.up.values, w.scales, w.zero_points,
        r.up.scales, r.up.zero_points);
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
            p, p->h, weights_at(m->qkv, i),
            (Rest){at(m->attention_gain, i), flat(at(p->qkv, own)), .bias = at(m->qkv_bias, i)});
        if (is_prompt) {
            ADD(p, "remember", q, k, v, slice(cache, 0, i, 1), table, p->positions, m->frequencies,
                slice(m->head_gains, 0, i, 1), eps);
            ADD(p, "attend_prompt", at(q, own), at(k, own), at(v, own), p->attended);
        } else {
            ADD(p, "attend_cache", at(q, own), at(k, own), at(v, own), p->attended, at(cache, i),
                table, p->positions, m->frequencies, at(m->head_gains, i), eps);
        }
        project(p, flat(p->attended), weights_at(m->output, i),
                (Rest){.h = p->h, .bias = at(m->output_bias, i)});
        project(p, p->h, weights_at(m->gate, i),
                (Rest){at(m->mlp_gain, i), p->inner, .up = weights_at(m->up, i)});
        project(p, p->inner, weights_at(m->down, i), (Rest){.h = p->h});
    }
    if (!is_prompt)
        ADD(p, "remember", q, k, v, cache, table, p->positions, m->frequencies, m->head_gains, eps);
    project(p, slice(p->h, 0, rows - 1, 1), (Weights){.values = m->head},
            (Rest){.gain = m->gain, .y = p->logits});
    check(tile_sequence_add(p->sequence, p->session->argmax,
                            LIST(TileArg, p->logits, p->session->next), &error));
}

static Pass new_pass(const Session *session, int64_t rows, bool is_prompt)
{
    const Config *c = &session->model->c;
    int64_t any_width = c->width + c->inner_width + c->heads * c->head_size;
    Pass p = {
        .session = session,
        .sequence = need(tile_sequence_new(&error)),
        .tokens = NEW(TILE_I32, rows),
        .positions = NEW(TILE_I32, rows),
        .h = NEW(TILE_F32, rows, c->width),
        .normalized = NEW(c->type, rows, c->width),
        .reordered = c->quantization.has_act_order ? NEW(c->type, rows, any_width) : tile_none(),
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
    tile_sequence_free(p->sequence);
    free_arrays(LIST(TileArg, p->tokens, p->positions, p->h, p->normalized, p->reordered, p->qkv,
                     p->attended, p->inner, p->logits));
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
