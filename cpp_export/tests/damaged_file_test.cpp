// damaged_file_test ROUNDS FILE...: a runtime file with a valid checksum and a wrong program is
// refused, or runs within its memory. fuzz.cpp searches the same damage for longer.
#include <random>

#include "damage.h"
#include "exercise.h"

int main(int argc, char** argv) {
  CHECK(argc > 2);
  const int rounds = std::stoi(argv[1]);
  std::mt19937 random(1);
  for (int k = 2; k < argc; ++k) {
    const Draft sound = Draft::read(argv[k]);
    CHECK(is_accepted(sound.write(sound.header()), GRACE_PRECISION_OF_FILE));
    int accepted = 0;
    for (int round = 0; round < rounds; ++round) {
      std::string choices(64, '\0');
      for (char& choice : choices) choice = static_cast<char>(random());
      Recipe recipe(choices);
      const std::string bytes = damaged(sound, recipe);
      accepted += is_accepted(bytes, round % 2 ? GRACE_FLOAT32 : GRACE_FLOAT64);
      CHECK(!is_accepted(bytes.substr(0, random() % bytes.size()), GRACE_PRECISION_OF_FILE));
    }
    std::printf("%s: %d of %d ran\n", argv[k], accepted, rounds);
    CHECK(accepted > rounds / 10 && accepted < rounds * 9 / 10);
  }
}
