/* The part of XLA's foreign function interface that a handler reads. Its structs only ever grow at
 * the end. A test holds these layouts against the header that jaxlib ships. */
#ifndef PYTHON_XLA_H
#define PYTHON_XLA_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR_VERSION = 0, XLA_MINOR_VERSION = 1 };
enum { XLA_METADATA = 1 };                   /* the kind of an extension */
enum { XLA_UNKNOWN = 2, XLA_NOT_FOUND = 5 }; /* errors */

/* Most structs start with this. */
typedef struct {
    size_t size;
    void *extension;
} XlaHead;

typedef struct {
    XlaHead head;
    int major, minor;
} XlaVersion;

typedef struct {
    size_t size;
    XlaVersion version;
    uint32_t traits;
} XlaMetadata;

/* A frame with this extension asks about the handler, and runs nothing. */
typedef struct {
    size_t size;
    int kind;
    void *next;
    XlaMetadata *metadata;
} XlaExtension;

typedef struct {
    XlaHead head;
    int type;
    void *data;
    int64_t rank;
    const int64_t *extents;
} XlaBuffer;

typedef struct {
    XlaHead head;
    int64_t count;
    const int *kinds;
    const XlaBuffer *const *items;
} XlaBuffers;

typedef struct {
    int type;
    size_t count;
    const void *data;
} XlaArray;

typedef struct {
    XlaHead head;
    int64_t count;
    const int *kinds;
    const void *names;
    const XlaArray *const *items;
} XlaAttributes;

typedef struct {
    XlaHead head;
    const char *message;
    int code;
} XlaErrorRequest;

typedef struct {
    XlaHead head;
    void *context, *stream;
} XlaStreamRequest;

/* The functions return an error, or NULL. */
typedef struct {
    XlaHead head;
    XlaVersion version;
    const void *internal;
    void *(*make_error)(XlaErrorRequest *request);
    void (*unused[3])(void);
    void *(*get_stream)(XlaStreamRequest *request);
} XlaApi;

typedef struct {
    XlaHead head;
    const XlaApi *api;
    void *context;
    int stage;
    XlaBuffers operands, results;
    XlaAttributes attributes;
} XlaFrame;

#endif
