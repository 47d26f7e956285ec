// A runtime file that can be edited, and written with a checksum that fits whatever it then holds.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// A JSON value.
struct Value {
  std::string key;   // within its object
  std::string text;  // of a number, flag or string, as written; or the opening bracket
  std::vector<Value> items;

  Value* find(const std::string& name);
  Value& operator[](const std::string& name) { return *find(name); }
  std::string unquoted() const { return text.substr(1, text.size() - 2); }
  int64_t integer() const { return std::stoll(text); }
};

inline Value number(int64_t x) { return {"", std::to_string(x), {}}; }

struct Array {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;

  size_t number_size() const { return dtype == "F64" ? 8 : dtype == "I32" ? 4 : 1; }

  // Cuts the numbers off, or repeats them.
  void reshape(const std::vector<int64_t>& new_shape);
};

struct Draft {
  // Of a sound file. Its spline tables are cut short, which saves time and hides nothing.
  static Draft read(const std::string& path);

  Value header() const;
  std::string write(const Value& header) const;

  // Makes `program` the array of that name.
  void store_program();

  Value program;
  std::map<std::string, Array> arrays;
};
