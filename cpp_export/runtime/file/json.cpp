#include "json.h"

#include <algorithm>
#include <charconv>

#include "error.h"
#include "input_limits.h"

namespace grace {

class JsonParser {
 public:
  explicit JsonParser(std::string_view text) : rest_(text) {}

  Json document() {
    Json result = value(0);
    skip_space();
    check_file(rest_.empty(), "text follows its JSON");
    return result;
  }

 private:
  static constexpr int kMaxDepth = 16;

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (rest_.substr(0, token.size()) != token) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { check_file(accept(token), "its JSON is malformed"); }

  char next() {
    check_file(!rest_.empty(), "its JSON ends early");
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  std::string rest_of_string() {
    std::string text;
    for (char c = next(); c != '"'; c = next()) {
      if (c == '\\') {
        c = next();
        check_file(c == '"' || c == '\\' || c == '/', "its JSON has an unknown escape");
      }
      text += c;
    }
    return text;
  }

  void members(Json& into, std::string_view end, int depth) {
    if (accept(end)) return;
    do {
      if (into.type_ == Json::Type::Object) {
        expect("\"");
        into.keys_.push_back(rest_of_string());
        expect(":");
      }
      into.items_.push_back(value(depth + 1));
    } while (accept(","));
    expect(end);
  }

  Json value(int depth) {
    check_file(depth < kMaxDepth, "its JSON is nested too deeply");
    if (++values_ > kMaxJsonValues) beyond_limit(kMaxJsonValues, "values in its JSON");
    Json result;
    if (accept("{")) {
      result.type_ = Json::Type::Object;
      members(result, "}", depth);
    } else if (accept("[")) {
      result.type_ = Json::Type::Array;
      members(result, "]", depth);
    } else if (accept("\"")) {
      result.type_ = Json::Type::Text;
      result.text_ = rest_of_string();
    } else if (accept("true")) {
      result.number_ = 1;
    } else if (!accept("false")) {
      result.type_ = Json::Type::Integer;
      const auto read = std::from_chars(rest_.data(), rest_.data() + rest_.size(), result.number_);
      check_file(read.ec == std::errc(), "its JSON is malformed");
      rest_.remove_prefix(read.ptr - rest_.data());
    }
    return result;
  }

  std::string_view rest_;
  size_t values_ = 0;
};

Json Json::parse(std::string_view text) { return JsonParser(text).document(); }

int64_t Json::integer(int64_t lowest, int64_t highest) const {
  check_file(type_ == Type::Integer && number_ >= lowest && number_ <= highest,
             "a size or an index is out of range");
  return number_;
}

bool Json::flag() const {
  check_file(type_ == Type::Flag, "true or false is expected");
  return number_ != 0;
}

const std::string& Json::text() const {
  check_file(type_ == Type::Text, "a string is expected");
  return text_;
}

const std::vector<Json>& Json::items() const {
  check_file(type_ == Type::Array || type_ == Type::Object, "a list is expected");
  return items_;
}

const std::vector<std::string>& Json::keys() const {
  check_file(type_ == Type::Object, "an object is expected");
  return keys_;
}

bool Json::has(std::string_view key) const {
  return std::find(keys().begin(), keys().end(), key) != keys().end();
}

const Json& Json::operator[](std::string_view key) const {
  for (size_t k = 0; k < keys().size(); ++k)
    if (keys_[k] == key) return items_[k];
  damaged_file("the entry " + excerpt(key) + " is missing");
}

}  // namespace grace
