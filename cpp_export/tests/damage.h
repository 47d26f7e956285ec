// Damages a runtime file as a recipe says. Any bytes are a recipe, so a fuzzer can search them.
#pragma once

#include <string>
#include <string_view>

#include "draft.h"

class Recipe {
 public:
  explicit Recipe(std::string_view bytes) : rest_(bytes) {}

  bool is_used_up() const { return rest_.empty(); }

  // The next choice; 0 once the recipe is used up.
  size_t below(size_t count) {
    size_t choice = 0;
    for (size_t range = 1; range < count && !rest_.empty(); range <<= 8, rest_.remove_prefix(1))
      choice = choice << 8 | static_cast<unsigned char>(rest_.front());
    return count ? choice % count : 0;
  }

  template <class Items>
  auto& one_of(Items& items) {
    return items[below(std::size(items))];
  }

 private:
  std::string_view rest_;
};

// The file has a valid checksum, which would otherwise hide all else.
std::string damaged(Draft draft, Recipe& recipe);
