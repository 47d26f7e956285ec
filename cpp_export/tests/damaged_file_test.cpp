// A runtime file with a valid checksum and a wrong program is refused, or runs within its memory.
#include <cctype>
#include <cstring>
#include <fstream>
#include <iterator>
#include <random>
#include <string>

#include "check.h"
#include "tensor_file.h"

namespace {

struct Place {
  size_t begin, end;
};

std::vector<Place> places(const std::string& bytes, const std::string& name_or_dtype) {
  uint64_t size;
  std::memcpy(&size, bytes.data(), sizeof size);
  const auto header = grace::Json::parse(std::string_view(bytes).substr(8, size));
  std::vector<Place> found;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    if (name != name_or_dtype && header[name]["dtype"].text() != name_or_dtype) continue;
    const auto& offsets = header[name]["data_offsets"].items();
    found.push_back(
        {8 + size + offsets[0].integer(0, INT64_MAX), 8 + size + offsets[1].integer(0, INT64_MAX)});
  }
  return found;
}

bool is_accepted(const std::string& bytes) {
  grace_model* model = nullptr;
  const grace_status loaded = grace_model_load_bytes(bytes.data(), bytes.size(), 0, &model);
  CHECK(loaded == GRACE_OK || loaded == GRACE_BAD_MODEL);
  if (!model) return false;

  const double positions[] = {0, 0, 0, 1.5, 0.2, 0, 0.3, 1.9, 0.4};
  const int32_t species[] = {0, 1, 0};
  double forces[9];
  grace_workspace* workspace = nullptr;
  grace_results results{};
  results.forces = forces;
  const grace_structure structure{3, positions, species, {}, {}};
  CHECK(grace_workspace_create(model, 1, &workspace) == GRACE_OK);
  CHECK(grace_compute(workspace, &structure, &results) != GRACE_INTERNAL_ERROR);
  grace_workspace_free(workspace);
  grace_model_free(model);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc >= 2);
  std::ifstream file(argv[1], std::ios::binary);
  const std::string sound{std::istreambuf_iterator<char>(file), {}};
  CHECK(is_accepted(sound));
  const Place program = places(sound, "program")[0], checksum = places(sound, "checksum")[0];
  const Place header{8, sound.find("}}") + 2};
  const std::vector<Place> tables = places(sound, "I32");

  std::mt19937 random(1);
  const auto within = [&](Place place) {
    return place.begin + random() % (place.end - place.begin);
  };
  const int rounds = argc > 2 ? std::stoi(argv[2]) : 400;
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string bytes = sound;
    CHECK(!is_accepted(bytes.substr(0, within({0, bytes.size()}))));
    if (round % 4 == 0) {
      bytes[within(tables[random() % tables.size()])] ^= 1 << random() % 8;
    } else {
      size_t at = within(round % 4 == 1 ? header : program);
      while (round % 4 != 1 && !std::isdigit(bytes[at])) at = within(program);
      while (bytes[at] == sound[at]) bytes[at] = static_cast<char>('0' + random() % 10);
    }
    CHECK(!is_accepted(bytes));

    const std::string_view view = bytes;
    const uint32_t crc =
        grace::crc32(view.substr(checksum.end), grace::crc32(view.substr(0, checksum.begin)));
    std::memcpy(&bytes[checksum.begin], &crc, sizeof crc);
    refused += !is_accepted(bytes);
  }
  CHECK(refused > rounds / 4 && refused < rounds);
  return 0;
}
