// The part of JSON that runtime files use: no fractions, which would depend on the locale.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace grace {

// Every accessor throws if the value is of another type.
class Json {
 public:
  static Json parse(std::string_view text);

  int64_t integer(int64_t lowest, int64_t highest) const;
  bool flag() const;
  const std::string& text() const;
  const std::vector<Json>& items() const;  // of an array, or the values of an object
  const std::vector<std::string>& keys() const;
  bool has(std::string_view key) const;
  const Json& operator[](std::string_view key) const;

 private:
  friend class JsonParser;
  enum class Type { Flag, Integer, Text, Array, Object };

  Type type_ = Type::Flag;
  int64_t number_ = 0;
  std::string text_;
  std::vector<Json> items_;
  std::vector<std::string> keys_;
};

}  // namespace grace
