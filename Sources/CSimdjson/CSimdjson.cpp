#include "CSimdjson.h"

// SwiftPM never defines it, and simdjson would check its own assumptions at every token.
#ifdef __OPTIMIZE__
#define NDEBUG
#endif
#include <simdjson.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

using namespace simdjson;

namespace {

constexpr size_t kept_capacity = 256 * 1024;

bool is_space(char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

bool skip_digits(std::string_view &text) {
    size_t count = 0;
    while (count < text.size() && text[count] >= '0' && text[count] <= '9') count++;
    text.remove_prefix(count);
    return count > 0;
}

bool skip(std::string_view &text, char wanted) {
    if (text.empty() || text.front() != wanted) return false;
    text.remove_prefix(1);
    return true;
}

// simdjson checks a number only by converting it, which fails beyond the range of a machine number.
bool is_number(std::string_view text) {
    skip(text, '-');
    if (!skip(text, '0') && !skip_digits(text)) return false;
    if (skip(text, '.') && !skip_digits(text)) return false;
    if (skip(text, 'e') || skip(text, 'E')) {
        if (!skip(text, '+')) skip(text, '-');
        if (!skip_digits(text)) return false;
    }
    return text.empty();
}

bool is_surrogate_escape(const std::string &text, size_t at, std::string_view second_digits) {
    return at + 6 <= text.size() && text[at] == '\\' && text[at + 1] == 'u' && (text[at + 2] | 0x20) == 'd' &&
           second_digits.find(text[at + 3]) != std::string_view::npos &&
           isxdigit(static_cast<unsigned char>(text[at + 4])) && isxdigit(static_cast<unsigned char>(text[at + 5]));
}

// simdjson 3.0 has no option for this.
void replace_surrogates(std::string &text) {
    constexpr std::string_view high = "89abAB", low = "cdefCDEF";
    for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
        if (is_surrogate_escape(text, at, high) && is_surrogate_escape(text, at + 6, low)) {
            at += 6;
        } else if (is_surrogate_escape(text, at, high) || is_surrogate_escape(text, at, low)) {
            text.replace(at + 2, 4, "fffd");
        }
    }
}

struct Reader {
    ondemand::parser parser;
    std::string input;
    std::vector<RTJSONToken> tokens;
    size_t token_count;
    std::vector<uint8_t> unescaped;
    uint8_t *unescaped_end;
    ondemand::document document;
    /// The first one that is not in a string read so far, or the end of the input.
    const char *next_backslash;

    // On-Demand treats a scalar at the root differently; inside brackets every value is read the same way.
    void load(const uint8_t *bytes, size_t count) {
        input.reserve(count + 2 + SIMDJSON_PADDING);
        input.assign(1, '[').append(reinterpret_cast<const char *>(bytes), count).push_back(']');
        if (unescaped.size() < count + SIMDJSON_PADDING) unescaped.resize(count + SIMDJSON_PADDING);
    }

    error_code read_document(int max_depth) {
        token_count = 0;
        unescaped_end = unescaped.data();
        find_backslash(input.data());
        ondemand::value wrapper;
        SIMDJSON_TRY(parser.iterate(input.data(), input.size(), input.capacity()).get(document));
        SIMDJSON_TRY(document.get_value().get(wrapper));
        SIMDJSON_TRY(read_container(wrapper, max_depth + 1));
        if (tokens[0].count == 0) return EMPTY;
        bool is_at_end = document.current_location().error() == OUT_OF_BOUNDS;
        return tokens[0].count == 1 && is_at_end ? SUCCESS : TRAILING_CONTENT;
    }

    simdjson_inline void add(RTJSONKind kind, std::string_view source, std::string_view text = {}) {
        if (tokens.size() == token_count) tokens.resize(2 * token_count + 64);
        tokens[token_count++] = {reinterpret_cast<const uint8_t *>(text.data()),
                                 reinterpret_cast<const uint8_t *>(source.data()),
                                 static_cast<uint32_t>(source.size()),
                                 static_cast<uint32_t>(text.size()),
                                 1,
                                 kind};
    }

    void find_backslash(const char *from) {
        const char *end = input.data() + input.size();
        next_backslash = static_cast<const char *>(memchr(from, '\\', end - from));
        if (!next_backslash) next_backslash = end;
    }

    /// `limit` is behind the string, with no other quote between. Most strings have no escape, and need no copy.
    simdjson_inline error_code add_string(ondemand::raw_json_string raw, const char *limit) {
        const char *start = raw.raw(), *end = limit - 1;
        while (*end != '"') end--;
        std::string_view text(start, end - start);
        if (next_backslash < end) {
            SIMDJSON_TRY(parser.unescape(raw, unescaped_end).get(text));
            find_backslash(end);
        }
        add(RTJSONKindString, {start - 1, static_cast<size_t>(end - start + 2)}, text);
        return SUCCESS;
    }

    error_code read_container(ondemand::value &container, int depth_left) {
        if (depth_left <= 0) return DEPTH_ERROR;
        const char *start = container.raw_json_token().data(), *end;
        size_t head = token_count;
        uint32_t count = 0;
        add(*start == '[' ? RTJSONKindArray : RTJSONKindObject, {start, 0});
        if (*start == '[') {
            ondemand::array array;
            SIMDJSON_TRY(container.get_array().get(array));
            for (auto element : array) {
                SIMDJSON_TRY(element.error());
                SIMDJSON_TRY(read_value(element.value_unsafe(), depth_left - 1));
                count++;
            }
        } else {
            ondemand::object object;
            SIMDJSON_TRY(container.get_object().get(object));
            for (auto member : object) {
                SIMDJSON_TRY(member.error());
                ondemand::field &field = member.value_unsafe();
                SIMDJSON_TRY(add_string(field.key(), field.value().raw_json_token().data()));
                SIMDJSON_TRY(read_value(field.value(), depth_left - 1));
                count++;
            }
        }
        if (document.current_location().get(end)) end = input.data() + input.size();
        tokens[head].source_count = static_cast<uint32_t>(end - start);
        tokens[head].count = count;
        tokens[head].span = static_cast<uint32_t>(token_count - head);
        return SUCCESS;
    }

    simdjson_inline error_code read_value(ondemand::value &value, int depth_left) {
        ondemand::json_type type;
        SIMDJSON_TRY(value.type().get(type));
        if (type == ondemand::json_type::array || type == ondemand::json_type::object) {
            return read_container(value, depth_left);
        }
        std::string_view source = value.raw_json_token();
        if (type != ondemand::json_type::string) return read_atom(source);
        ondemand::raw_json_string raw;
        SIMDJSON_TRY(value.get_raw_json_string().get(raw));
        return add_string(raw, source.data() + source.size());
    }

    simdjson_inline error_code read_atom(std::string_view text) {
        while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
        if (is_number(text)) {
            add(RTJSONKindNumber, text, text);
        } else if (text == "null") {
            add(RTJSONKindNull, text);
        } else if (text == "true" || text == "false") {
            add(text == "true" ? RTJSONKindTrue : RTJSONKindFalse, text);
        } else {
            return NUMBER_ERROR;
        }
        return SUCCESS;
    }
};

/// One for each result that is open at a time.
struct Readers {
    std::vector<std::unique_ptr<Reader>> all;
    size_t open = 0;
};

thread_local Readers readers;

const char *describe(error_code error) {
    switch (error) {
    case EMPTY: return "there is no value";
    case DEPTH_ERROR: return "it is nested too deeply";
    case UTF8_ERROR: return "it is not UTF-8";
    case TRAILING_CONTENT: return "more text follows the value";
    case UNCLOSED_STRING: return "a string is not closed";
    case UNESCAPED_CHARS: return "a string holds a control character that is not escaped";
    case STRING_ERROR: return "a string holds a bad escape or half of a surrogate pair";
    case NUMBER_ERROR: return "a bare word is not a number, true, false or null";
    case CAPACITY:
    case MEMALLOC: return "it is too large";
    default: return "a bracket, comma, colon or double quote is missing or misplaced";
    }
}

}  // namespace

RTJSONResult rt_json_parse(const uint8_t *bytes, size_t count, int max_depth, bool replace_lone_surrogates) {
    if (readers.open == readers.all.size()) readers.all.push_back(std::make_unique<Reader>());
    Reader *reader = readers.all[readers.open++].get();
    reader->load(bytes, count);
    error_code error = reader->read_document(max_depth);
    if (error == STRING_ERROR && replace_lone_surrogates) {
        replace_surrogates(reader->input);
        error = reader->read_document(max_depth);
    }
    if (error) return {nullptr, describe(error), error == DEPTH_ERROR};
    return {reader->tokens.data() + 1, nullptr, false};
}

void rt_json_finish(void) {
    std::unique_ptr<Reader> &reader = readers.all[--readers.open];
    if (reader->input.capacity() > kept_capacity) reader = std::make_unique<Reader>();
}

bool rt_json_is_surely_valid(const uint8_t *bytes, size_t count, int max_depth) {
    thread_local dom::parser parser(kept_capacity);
    if (parser.max_depth() != static_cast<size_t>(max_depth) && parser.allocate(0, max_depth)) return false;
    return count > 0 && parser.parse(bytes, count).error() == SUCCESS;
}

size_t rt_json_minify(const uint8_t *bytes, size_t count, uint8_t *target) {
    size_t size = 0;
    return minify(reinterpret_cast<const char *>(bytes), count, reinterpret_cast<char *>(target), size) ? 0 : size;
}

bool rt_is_utf8(const uint8_t *bytes, size_t count) {
    return validate_utf8(reinterpret_cast<const char *>(bytes), count);
}
