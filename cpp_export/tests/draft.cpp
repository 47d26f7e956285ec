#include "draft.h"

#include <cstring>

#include "file/tensor_file.h"

namespace {

// Only for what our exporter writes: no spaces and no escapes.
Value parse(const char*& at) {
  Value value;
  if (*at != '{' && *at != '[') {
    const size_t size = *at == '"' ? std::strcspn(at + 1, "\"") + 2 : std::strcspn(at, ",]}");
    value.text.assign(at, size);
    at += size;
    return value;
  }
  value.text = *at++;
  while (*at != '}' && *at != ']') {
    std::string key;
    if (value.text == "{") key = parse(at).unquoted(), ++at;
    value.items.push_back(parse(at));
    value.items.back().key = key;
    at += *at == ',';
  }
  ++at;
  return value;
}

void print(const Value& value, std::string& text) {
  text += value.text;
  const bool is_object = value.text == "{";
  if (!is_object && value.text != "[") return;
  for (const Value& item : value.items) {
    if (&item != &value.items[0]) text += ',';
    if (is_object) text.append("\"").append(item.key).append("\":");
    print(item, text);
  }
  text += is_object ? '}' : ']';
}

Value list(const char* key, const std::vector<int64_t>& numbers) {
  Value value{key, "[", {}};
  for (const int64_t x : numbers) value.items.push_back(number(x));
  return value;
}

}  // namespace

Value* Value::find(const std::string& name) {
  for (Value& item : items)
    if (item.key == name) return &item;
  return nullptr;
}

void Array::reshape(const std::vector<int64_t>& new_shape) {
  size_t size = number_size();
  for (const int64_t axis : shape = new_shape) size *= axis;
  while (!bytes.empty() && bytes.size() < size) bytes += bytes;
  bytes.resize(size);
}

Draft Draft::read(const std::string& path) {
  const std::string bytes = grace::read_file(path.c_str());
  grace::LoadBudget budget(bytes.size());
  const grace::TensorFile throws_unless_sound(bytes, budget);
  uint64_t header_size;
  std::memcpy(&header_size, bytes.data(), sizeof header_size);

  Draft draft;
  const char* at = &bytes[8];
  for (Value& entry : parse(at).items) {
    if (entry.key == "__metadata__") continue;
    Array& array = draft.arrays[entry.key];
    array.dtype = entry["dtype"].unquoted();
    for (const Value& axis : entry["shape"].items) array.shape.push_back(axis.integer());
    const auto& offsets = entry["data_offsets"].items;
    const int64_t begin = offsets[0].integer(), end = offsets[1].integer();
    array.bytes = bytes.substr(8 + header_size + begin, end - begin);
  }
  at = draft.arrays["program"].bytes.c_str();
  draft.program = parse(at);

  for (Value& node : draft.program["nodes"].items) {
    if (node["shape"].items.size() != 5) continue;
    Array& table = draft.arrays[node["value"].unquoted()];
    std::vector<int64_t> shape = table.shape;
    node["shape"].items[1] = number(shape[1] = 2);
    table.reshape(shape);
  }
  draft.store_program();
  return draft;
}

void Draft::store_program() {
  Array& array = arrays["program"];
  array.bytes.clear();
  print(program, array.bytes);
  array.shape = {static_cast<int64_t>(array.bytes.size())};
}

Value Draft::header() const {
  Value header{"", "{", {{"__metadata__", "{", {{"grace_format", "\"2\"", {}}}}}};
  int64_t end = 0;
  for (const auto& [name, array] : arrays) {
    const int64_t begin = end;
    end += array.bytes.size();
    const Value dtype{"dtype", '"' + array.dtype + '"', {}};
    header.items.push_back(
        {name, "{", {dtype, list("shape", array.shape), list("data_offsets", {begin, end})}});
  }
  return header;
}

std::string Draft::write(const Value& header) const {
  std::string bytes(8, '\0');
  print(header, bytes);
  const uint64_t header_size = bytes.size() - 8;
  std::memcpy(bytes.data(), &header_size, sizeof header_size);
  size_t checksum = 0;
  for (const auto& [name, array] : arrays) {
    if (name == "checksum") checksum = bytes.size();
    bytes += array.bytes;
  }
  const std::string_view view = bytes;
  const uint32_t crc =
      grace::crc32(view.substr(checksum + 4), grace::crc32(view.substr(0, checksum)));
  std::memcpy(&bytes[checksum], &crc, sizeof crc);
  return bytes;
}
