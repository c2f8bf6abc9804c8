// A C face for simdjson's On-Demand parser, which is the one that shows a number's own text.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum __attribute__((enum_extensibility(closed))) {
    RTJSONKindNull,
    RTJSONKindFalse,
    RTJSONKindTrue,
    RTJSONKindNumber,
    RTJSONKindString,
    RTJSONKindArray,
    RTJSONKindObject,
} RTJSONKind;

/// One value. An array is followed by its elements, an object by a string and a value for each member.
typedef struct {
    /// The text of a number or a string.
    const uint8_t *text;
    /// The value as it was written. White space may follow an array or an object.
    const uint8_t *source;
    uint32_t source_count;
    /// Bytes of text, elements or members.
    uint32_t count;
    /// How many tokens the value has, with all that is inside it.
    uint32_t span;
    RTJSONKind kind;
} RTJSONToken;

typedef struct {
    /// Null after a failure. Valid until `rt_json_finish`.
    const RTJSONToken *tokens;
    const char *problem;
    bool is_too_deep;
} RTJSONResult;

RTJSONResult rt_json_parse(const uint8_t *bytes, size_t count, int max_depth, bool replace_lone_surrogates);

/// Ends the life of this thread's last open result, and frees the buffers if a large document made them grow.
void rt_json_finish(void);

/// A quicker check than parsing. It refuses some valid JSON too: huge numbers, and halves of surrogate pairs.
bool rt_json_is_surely_valid(const uint8_t *bytes, size_t count, int max_depth);

static const size_t rt_json_padding = 64;

/// Copies valid JSON without its white space, and returns the new size. `target` needs the old size and the padding.
size_t rt_json_minify(const uint8_t *bytes, size_t count, uint8_t *target);

bool rt_is_utf8(const uint8_t *bytes, size_t count);

#ifdef __cplusplus
}
#endif
