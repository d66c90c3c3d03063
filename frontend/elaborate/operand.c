/* The rules for operands: which type an operation is done in, which shape it has, and the implicit
 * conversions. Here an exact number gets its type, and a tile with a twin picks one of its halves.
 */
#include "frontend/elaborate/elaborator.h"

#include <inttypes.h>

bool is_static(const Item *item)
{
    if (item->kind == ITEM_LIST || item->kind == ITEM_RANGE)
        return !item->run_time;
    return item->kind != ITEM_TILE && item->kind != ITEM_VIEW;
}

Item settle(Item result)
{
    const Op *op = result.kind == ITEM_TILE ? defined_by(result.value, OP_CONST) : NULL;
    if (!op || result.wide)
        return result;
    return (Item){.kind = ITEM_CONSTANT, .elem = result.value->type.elem, .bits = op->bits};
}

Type type_of(Elaborator *e, const Item *number)
{
    switch (number->kind) {
    case ITEM_INTEGER:
        return (Type){.elem = ELEM_I64};
    case ITEM_FLOAT:
        return (Type){.elem = ELEM_F32};
    case ITEM_CONSTANT:
        return (Type){.elem = number->elem};
    case ITEM_TILE:
        return number->value->type;
    default:
        reject_kind(e, number, "a number or a tile");
    }
}

/* The smallest type that holds both integer types, or ELEM_COUNT. */
static Elem join_integers(Elem a, Elem b)
{
    if (a == ELEM_BOOL || b == ELEM_BOOL)
        return a == ELEM_BOOL ? b : a;
    if (elem_is_signed(a) == elem_is_signed(b))
        return elem_bits(a) > elem_bits(b) ? a : b;
    Elem with_sign = elem_is_signed(a) ? a : b, without = elem_is_signed(a) ? b : a;
    if (without == ELEM_U64)
        return ELEM_COUNT;
    return with_sign == ELEM_I64 || without == ELEM_U32 ? ELEM_I64 : ELEM_I32;
}

static void check_taken(Elaborator *e, const Item *number, Elem elem, Takes takes, const char *what)
{
    if (elem == ELEM_TF32)
        reject(e, number->at, "tf32 is only for the operands of `mma`; compute in f32");
    if (takes == TAKES_BOOLS && elem != ELEM_BOOL)
        reject(e, number->at, "`%s` takes bools, but this is %s; compare it, as in `x != 0`", what,
               describe_item(e, number));
    if ((takes == TAKES_INTEGERS || takes == TAKES_BITS) && elem_is_float(elem))
        reject(e, number->at, "`%s` takes integers, but this is %s", what,
               describe_item(e, number));
}

Elem common_elem(Elaborator *e, const Item *numbers, int count, Takes takes, const char *what)
{
    bool floating = takes == TAKES_FLOATS, typed = false, logical = takes >= TAKES_BITS;
    Elem real = ELEM_F32;
    for (int i = 0; i < count; i++) {
        Elem elem = type_of(e, &numbers[i]).elem;
        check_taken(e, &numbers[i], elem, takes, what);
        floating |= elem_is_float(elem);
        real = elem == ELEM_F64 ? elem : real;
        logical &= elem == ELEM_BOOL;
        typed |= !is_exact(&numbers[i]);
    }
    if (floating || logical)
        return floating ? real : ELEM_BOOL;
    Elem joined = typed ? ELEM_BOOL : ELEM_I64;
    for (int i = 0; i < count; i++) {
        if (is_exact(&numbers[i]))
            continue;
        Elem before = joined, elem = type_of(e, &numbers[i]).elem;
        joined = join_integers(before, elem);
        if (joined == ELEM_COUNT)
            reject(e, numbers[i].at,
                   "`%s` mixes %s and %s, and no type holds both; convert one with `as`", what,
                   elem_info[before].name, elem_info[elem].name);
    }
    return elem_info[joined].wide;
}

Elem choice_elem(Elaborator *e, const Item *numbers, int count, const char *what)
{
    Elem narrow = ELEM_COUNT;
    for (int i = 0; i < count; i++)
        if (!is_exact(&numbers[i]))
            narrow = type_of(e, &numbers[i]).elem;
    bool kept = narrow != ELEM_COUNT;
    for (int i = 0; kept && i < count; i++) {
        const Item *number = &numbers[i];
        Bits bits;
        if (!is_exact(number))
            kept = type_of(e, number).elem == narrow;
        else
            kept = (number->kind == ITEM_INTEGER || elem_is_float(narrow)) &&
                   exact_fits(number, narrow, &bits);
    }
    return kept ? narrow : common_elem(e, numbers, count, TAKES_NUMBERS, what);
}

Shape make_shape(Elaborator *e, const Node *at, const int64_t *extents, int rank)
{
    if (rank > MAX_RANK)
        reject(e, at, "this tile would have rank %d, but the limit is %d", rank, MAX_RANK);
    Shape shape = {.rank = rank};
    double size = 1;
    bool positive = true;
    for (int i = 0; i < rank; i++) {
        positive &= extents[i] > 0;
        size *= (double)extents[i];
        shape.dims[i] = (int)MIN(extents[i], MAX_TILE_ELEMENTS);
    }
    if (positive && size <= MAX_TILE_ELEMENTS)
        return shape;
    const char *text = "";
    for (int i = 0; i < rank; i++)
        text = format_string(e->c, "%s%s%" PRId64, text, i ? ", " : "", extents[i]);
    if (!positive)
        reject(e, at, "a tile's extents must be positive, but these are [%s]", text);
    reject(e, at,
           "a tile of shape [%s] is too large: it has %.0f elements, and the limit is %d (2^20)",
           text, size, MAX_TILE_ELEMENTS);
}

Shape common_shape(Elaborator *e, const Node *at, const Item *numbers, int count)
{
    Shape common = {0};
    for (int i = 0; i < count; i++) {
        Shape shape = type_of(e, &numbers[i]).shape;
        if (shape.rank == 0 || shape_equal(common, shape))
            continue;
        int rank = MAX(common.rank, shape.rank);
        int64_t extents[MAX_RANK];
        for (int back = 1; back <= rank; back++) {
            int a = back <= common.rank ? common.dims[common.rank - back] : 1;
            int b = back <= shape.rank ? shape.dims[shape.rank - back] : 1;
            if (a != b && a != 1 && b != 1)
                reject(e, at, "the shapes %s and %s do not broadcast together%s",
                       shape_text(e, common), shape_text(e, shape),
                       keepdims_hint(e, common, shape));
            extents[rank - back] = MAX(a, b);
        }
        common = make_shape(e, at, extents, rank);
    }
    return common;
}

bool broadcasts_to(Shape from, Shape to)
{
    bool fits = from.rank <= to.rank;
    for (int back = 1; fits && back <= from.rank; back++) {
        int extent = from.dims[from.rank - back];
        fits = extent == 1 || extent == to.dims[to.rank - back];
    }
    return fits;
}

static Value *spread(Elaborator *e, const Node *at, Value *value, Shape to)
{
    Shape from = value->type.shape;
    if (!broadcasts_to(from, to))
        reject(e, at, "the shape %s does not broadcast to the shape %s%s", shape_text(e, from),
               shape_text(e, to), from.rank < to.rank ? keepdims_hint(e, from, to) : "");
    return ir_broadcast(&e->b, value, to);
}

/* `number as elem`, by way of the type that it has alone, unless that would lose digits of an f64.
 */
static Bits exact_as(const Item *number, Elem elem)
{
    if (number->kind == ITEM_FLOAT && elem == ELEM_F64)
        return f64_to_bits(number->real);
    if (number->kind == ITEM_FLOAT)
        return elem_convert(ELEM_F32, elem, elem_from_double(ELEM_F32, number->real));
    return elem_convert(number->integer < 0 ? ELEM_I64 : ELEM_U64, elem, (Bits)number->integer);
}

Value *to_elem(Elaborator *e, const Item *number, Elem elem)
{
    Elem own = type_of(e, number).elem;
    if (number->kind == ITEM_TILE)
        return ir_convert(&e->b, number->wide && elem != own ? number->wide : number->value, elem);
    if (number->kind == ITEM_CONSTANT)
        return ir_const(&e->b, elem, elem_convert(own, elem, number->bits));
    Bits bits;
    if (exact_fits(number, elem, &bits))
        return ir_const(&e->b, elem, bits);
    if (!elem_is_float(elem))
        reject(e, number->at, "%s does not fit in %s; choose its type with `as`",
               describe_item(e, number), elem_info[elem].name);
    return ir_const(&e->b, elem, exact_as(number, elem));
}

Value *to_type(Elaborator *e, const Item *number, Type type)
{
    return spread(e, number->at, to_elem(e, number, type.elem), type.shape);
}

Item to_tile(Elaborator *e, const Item *number, Type type)
{
    Item tile = tile_item(to_type(e, number, type));
    if (number->kind == ITEM_TILE && number->wide && type.elem == number->value->type.elem)
        tile.wide = ir_broadcast(&e->b, number->wide, type.shape);
    tile.at = number->at;
    return tile;
}

Item own_tile(Elaborator *e, const Item *number)
{
    return number->kind == ITEM_TILE ? *number : to_tile(e, number, type_of(e, number));
}

bool may_have_twin(Elem elem)
{
    return elem == ELEM_E4M3 || elem == ELEM_E2M1 || elem == ELEM_E8M0;
}

Value *wide_half(Elaborator *e, const Item *tile)
{
    Elem elem = tile->value->type.elem == ELEM_E8M0 ? ELEM_BF16 : ELEM_F16;
    return tile->wide ? tile->wide : ir_convert(&e->b, tile->value, elem);
}

Item cast_item(Elaborator *e, const Item *number, Elem elem)
{
    Type type = {elem, type_of(e, number).shape};
    if (number->kind == ITEM_TILE)
        return to_tile(e, number, type);
    Bits bits =
        is_exact(number) ? exact_as(number, elem) : elem_convert(number->elem, elem, number->bits);
    return (Item){.kind = ITEM_CONSTANT, .elem = elem, .at = number->at, .bits = bits};
}

Item to_stored(Elaborator *e, const Item *number, Type type)
{
    Elem from = type_of(e, number).elem;
    Bits bits;
    if (from == ELEM_TF32 && type.elem != ELEM_TF32)
        check_taken(e, number, from, TAKES_NUMBERS, "");
    bool flag =
        from == ELEM_BOOL || (number->kind == ITEM_INTEGER && exact_fits(number, ELEM_BOOL, &bits));
    if (type.elem == ELEM_BOOL ? !flag : elem_is_float(from) && !elem_is_float(type.elem))
        reject(e, number->at, "cannot convert %s to %s implicitly; write `as %s`",
               describe_item(e, number), elem_info[type.elem].name, elem_info[type.elem].name);
    Item converted = cast_item(e, number, type.elem);
    return to_tile(e, &converted, type);
}

bool can_assign(Elaborator *e, const Item *number, Elem to)
{
    Elem from = type_of(e, number).elem;
    Bits bits;
    if (number->kind == ITEM_INTEGER && (elem_is_wide_float(to) || !elem_is_float(to)))
        return true; /* to_elem() sees that it fits */
    if (is_exact(number))
        return elem_is_wide_float(to) || (elem_is_float(to) && exact_fits(number, to, &bits));
    bool same_kind = elem_is_float(from) ? elem_is_float(to) : elem_is_integer(to);
    if (to == ELEM_E8M0 || (from == ELEM_E8M0 && to == ELEM_F16)) /* which hold too little */
        return from == to;
    return from == to || (same_kind && from != ELEM_BOOL && elem_bits(from) < elem_bits(to));
}

void check_assigned(Elaborator *e, const Item *number, Type type, const char *what)
{
    if (!can_assign(e, number, type.elem))
        reject(e, number->at, "`%s` has type %s, and cannot take %s; convert it with `as %s`", what,
               type_string(e->c, type), describe_item(e, number), elem_info[type.elem].name);
    Shape shape = type_of(e, number).shape;
    if (!broadcasts_to(shape, type.shape))
        reject(e, number->at, "`%s` has the shape %s, and cannot take a tile of shape %s", what,
               shape_text(e, type.shape), shape_text(e, shape));
}

Item to_assigned(Elaborator *e, const Item *number, Type type, const char *what)
{
    check_assigned(e, number, type, what);
    return to_tile(e, number, type);
}

Value *to_mask(Elaborator *e, const Item *mask, Shape shape)
{
    if (mask->kind == ITEM_NOTHING || mask->kind == ITEM_NONE || is_static_bool(mask, true))
        return NULL;
    common_elem(e, mask, 1, TAKES_BOOLS, "mask");
    Value *value = to_type(e, mask, (Type){ELEM_BOOL, shape});
    Bits bits;
    return ir_constant(value, &bits) && bits ? NULL : value;
}

Item to_condition(Elaborator *e, const Item *item)
{
    if (!is_number(item) || elem_is_float(type_of(e, item).elem))
        reject_kind(e, item, "a bool for the condition");
    if (type_of(e, item).shape.rank)
        reject(e, item->at,
               "a condition must be a scalar, but this is %s; reduce it with `any` or `all`, or "
               "choose by element with `where`",
               describe_item(e, item));
    return cast_item(e, item, ELEM_BOOL);
}

Value *to_position(Elaborator *e, const Item *item)
{
    if (!is_number(item) || !elem_is_integer(type_of(e, item).elem) || type_of(e, item).shape.rank)
        reject_kind(e, item, "an integer scalar");
    return to_elem(e, item, ELEM_I64);
}

bool static_integer(const Item *item, int64_t *value)
{
    Item exact = item->kind == ITEM_CONSTANT && elem_is_integer(item->elem)
                     ? exact_from_bits(item->elem, item->bits)
                     : *item;
    if (exact.kind != ITEM_INTEGER || exact.integer > INT64_MAX)
        return false;
    *value = (int64_t)exact.integer;
    return true;
}

int64_t expect_integer(Elaborator *e, const Item *item)
{
    int64_t value;
    if (static_length(e, item, &value))
        return value;
    blame_parameter(e, item->at, item);
    if (item->kind == ITEM_FLOAT)
        reject(e, item->at, "expected an integer, found %s; integers divide with `//`",
               describe_item(e, item));
    reject_kind(e, item,
                item->kind == ITEM_INTEGER ? "an integer that fits in i64"
                                           : "a static integer, known at compile time");
}

bool expect_flag(Elaborator *e, const Item *item)
{
    if (item->kind != ITEM_NOTHING && !is_static_bool(item, true) && !is_static_bool(item, false))
        reject_kind(e, item, "`true` or `false`, known at compile time");
    return is_static_bool(item, true);
}

Elem expect_type(Elaborator *e, const Item *item)
{
    if (item->kind != ITEM_TYPE)
        reject_kind(e, item, "a type");
    return item->elem;
}

const char *expect_string(Elaborator *e, const Item *item)
{
    if (item->kind != ITEM_STRING)
        reject_kind(e, item, "a string");
    return item->string;
}
