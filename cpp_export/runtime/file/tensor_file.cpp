#include "tensor_file.h"

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>

#include "error.h"
#include "input_limits.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "runtime files are little-endian");

namespace grace {
namespace {

constexpr std::string_view kFormatVersion = "1", kVersionWithGrades = "2", kKernelVersion = "1";
constexpr size_t kMaxAxes = 8, kMaxEntryKeys = 16;  // both are searched for each use of an array
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr const char* kForeign = "it ends early, or is another kind of file";

template <class T>
T unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

void check_size(uint64_t bytes) {
  if (bytes > uint64_t{kMaxFileMiB} << 20)
    throw Error(GRACE_BAD_MODEL, "it is larger than " + std::to_string(kMaxFileMiB) +
                                     " MiB, the limit for a runtime file.");
}

bool begins_as_one(std::string_view bytes) { return bytes.size() > 8 && bytes[8] == '{'; }

}  // namespace

uint32_t crc32(std::string_view bytes, uint32_t previous) {
  uint32_t crc = ~previous;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = unaligned<uint64_t>(bytes.data()) ^ crc;
    crc = 0;
    for (int k = 0; k < 8; ++k) crc ^= kCrcTables[7 - k][(word >> 8 * k) & 0xFF];
  }
  for (const unsigned char byte : bytes) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ byte) & 0xFF];
  return ~crc;
}

std::string read_file(const char* path) {
  if (struct stat status; stat(path, &status) == 0) check_size(status.st_size);
  // Not a stream: that of libc++ would take an error for the end of the file.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "rb"), std::fclose);
  std::string bytes;
  for (char piece[1 << 16]; file && !std::feof(file.get()) && !std::ferror(file.get());) {
    bytes.append(piece, std::fread(piece, 1, sizeof piece, file.get()));
    if (bytes.empty()) continue;
    if (!begins_as_one(bytes)) return bytes;
    check_size(bytes.size());
  }
  if (!file || std::ferror(file.get())) {
    const std::string reason = std::generic_category().message(errno);
    throw Error(GRACE_BAD_MODEL, "the file cannot be read (" + reason + "). Check its path.");
  }
  return bytes;
}

TensorFile::TensorFile(std::string_view bytes, LoadBudget& budget, Kind kind) : budget_(budget) {
  check_file(begins_as_one(bytes), kForeign);
  const auto header_size = unaligned<uint64_t>(bytes.data());
  check_file(header_size <= std::min<uint64_t>(bytes.size() - 8, kMaxHeaderBytes), kForeign);
  header_ = Json::parse(bytes.substr(8, header_size));
  data_ = bytes.substr(8 + header_size);
  for (size_t k = 0; k < header_.keys().size(); ++k) positions_[header_.keys()[k]] = k;

  check_file(positions_.count("checksum"), kForeign);
  const std::string_view checksum = bytes_of("checksum");
  check_file(checksum.size() == 4, "it has no checksum");
  const size_t at = checksum.data() - bytes.data();
  checksum_ = crc32(bytes.substr(at + 4), crc32(bytes.substr(0, at)));
  check_file(checksum_ == unaligned<uint32_t>(checksum.data()), "its checksum fails");

  const Json& metadata = entry("__metadata__");
  const char* key = kind == Kind::Runtime ? "grace_format" : "grace_kernels";
  check_file(metadata.has(key), "it is another kind of file");
  const std::string& version = metadata[key].text();
  check_file(version.size() < 9 && version.find_first_not_of("0123456789") == version.npos,
             "its version is no number");
  if (kind == Kind::Kernels) check_file(version == kKernelVersion, "it is of a later release");
  if (version != kFormatVersion && version != kVersionWithGrades)
    throw Error(GRACE_BAD_MODEL, "the runtime file has format version " + version +
                                     ", which is newer than this runtime. Update tensorpotential.");
}

Json TensorFile::program() const {
  const std::string_view text = bytes_of("program");
  check_file(text.size() <= kMaxHeaderBytes, "its program is too long");
  return Json::parse(text);
}

const Json& TensorFile::entry(const std::string& name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) damaged_file("the entry " + excerpt(name) + " is missing");
  const Json& entry = header_.items()[found->second];
  check_file(entry.keys().size() <= kMaxEntryKeys, "its header has unknown keys");
  return entry;
}

std::string_view TensorFile::bytes_of(const std::string& name) const {
  const auto& offsets = entry(name)["data_offsets"].items();
  check_file(offsets.size() == 2, "an array has no place");
  const int64_t begin = offsets[0].integer(0, INT64_MAX);
  const int64_t end = offsets[1].integer(begin, INT64_MAX);
  check_file(static_cast<uint64_t>(end) <= data_.size(), "it ends early");
  return data_.substr(begin, end - begin);
}

template <class T>
Tensor<T> TensorFile::read(const std::string& name, const char* dtype) const {
  check_file(entry(name)["dtype"].text() == dtype, "an array has the wrong type");
  const std::string_view bytes = bytes_of(name);
  Tensor<T> tensor;
  double size = sizeof(T);  // exact as far as it can equal a file's size, and cannot wrap around
  const std::vector<Json>& axes = entry(name)["shape"].items();
  check_file(axes.size() <= kMaxAxes, "an array has too many axes");
  for (const Json& axis : axes)
    size *= static_cast<double>(tensor.shape.emplace_back(axis.integer(0, INT32_MAX)));
  check_file(size == static_cast<double>(bytes.size()), "an array has the wrong size");
  budget_.spend(bytes.size());
  tensor.values.resize(bytes.size() / sizeof(T));
  if (!bytes.empty()) std::memcpy(tensor.values.data(), bytes.data(), bytes.size());
  for (const T value : tensor.values) check_file(std::isfinite(value), "a number is not finite");
  return tensor;
}

template Tensor<double> TensorFile::read(const std::string&, const char*) const;
template Tensor<int32_t> TensorFile::read(const std::string&, const char*) const;

}  // namespace grace
