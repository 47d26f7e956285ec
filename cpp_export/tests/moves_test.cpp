// Random moves, of which a workspace computes only what they reach, against one that computes all.
// The atoms form a rod. It is given as a periodic structure, and as a domain with ghosts.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "check.h"

namespace {

constexpr int kRows = 40, kMoves = 60;
constexpr double kSpacing = 3.0, kLength = kRows * kSpacing;

struct Atom {
  double position[3];
  int32_t species;
};

// The atoms as arrays, followed by their images along x if they are to be a domain.
struct Rod {
  Rod(const std::vector<Atom>& atoms, double ghost_cutoff) : centers(atoms.size()) {
    std::iota(centers.begin(), centers.end(), 0);
    for (const double shift : {0.0, kLength, -kLength}) {
      for (const int32_t owner : centers) {
        const auto& [x, element] = atoms[owner];
        if (shift && std::abs(x[0] + shift - kLength / 2) > kLength / 2 + ghost_cutoff) continue;
        if (shift && !ghost_cutoff) continue;
        positions.insert(positions.end(), {x[0] + shift, x[1], x[2]});
        species.push_back(element);
        owners.push_back(owner);
        weights.push_back(1 + 0.5 * element);
      }
    }
  }

  grace_status compute(grace_workspace* workspace, bool is_domain, bool is_weighted,
                       grace_results& results) {
    const auto count = static_cast<int64_t>(species.size());
    const double* const factors = is_weighted ? weights.data() : nullptr;
    const grace_structure structure{count, positions.data(), species.data(), {{kLength}}, {1}};
    if (!is_domain) return grace_compute_weighted(workspace, &structure, factors, &results);

    grace_domain domain{};
    domain.atom_count = count;
    domain.positions = positions.data();
    domain.species = species.data();
    domain.center_count = static_cast<int64_t>(centers.size());
    domain.centers = centers.data();
    domain.weights = factors;
    domain.user = this;
    domain.add_from_ghosts = [](void*, void*, size_t, size_t) { CHECK(false); };
    domain.copy_to_ghosts = [](void* user, void* rows, size_t bytes) {
      Rod& rod = *static_cast<Rod*>(user);
      char* const first = static_cast<char*>(rows);
      for (size_t ghost = rod.centers.size(); ghost < rod.owners.size(); ++ghost)
        std::memcpy(first + bytes * ghost, first + bytes * rod.owners[ghost], bytes);
      ++rod.exchanges;
    };
    return grace_compute_domain(workspace, &domain, &results);
  }

  std::vector<int32_t> centers, species, owners;
  std::vector<double> positions, weights;
  int exchanges = 0;
};

void move(std::vector<Atom>& atoms, int elements, bool is_domain, std::mt19937& random) {
  const auto pick = [&] { return atoms.begin() + random() % atoms.size(); };
  const auto atom = pick();
  Atom other = *atom;
  switch (random() % 7) {
    case 0:
      atom->species = (atom->species + 1) % elements;
      break;
    case 1:
      atom->position[1] += 0.3;
      break;
    case 2:
      other.position[2] += 1.4;
      atoms.insert(pick(), other);
      break;
    case 3:
      atoms.erase(atom);
      break;
    case 4:  // as LAMMPS deletes one
      *atom = atoms.back();
      atoms.pop_back();
      break;
    case 5:  // it is ignored in a domain, and a mistake otherwise
      atom->species = is_domain ? -1 : elements;
      break;
    default:  // two atoms coincide
      atoms.push_back(other);
  }
}

void check_moves(const grace_model* model, bool is_domain) {
  const int elements = grace_model_element_count(model);
  std::vector<Atom> kept;
  for (int k = 0; k < 4 * kRows; ++k)
    kept.push_back({{kSpacing * (k / 4 + 0.5) + 0.2 * std::sin(7.0 * k), kSpacing * (k % 2),
                     kSpacing * (k / 2 % 2)},
                    k % elements});
  grace_workspace *quick, *plain;
  CHECK(grace_workspace_create(model, 1, &quick) == GRACE_OK);
  CHECK(grace_workspace_create(model, 1, &plain) == GRACE_OK);
  grace_workspace_set_incremental(plain, 0);

  std::mt19937 random(is_domain);
  int sound = 0, cheap = 0;
  for (int number = 0; number < kMoves; ++number) {
    std::vector<Atom> atoms = kept;
    move(atoms, elements, is_domain, random);
    Rod rod(atoms, is_domain ? grace_model_cutoff(model) : 0);
    std::vector<double> found(rod.species.size()), expected(found.size());
    grace_results ours{}, whole{};
    ours.energies = found.data();
    whole.energies = expected.data();
    const grace_status status = rod.compute(quick, is_domain, number % 3 == 0, ours);
    const int exchanges = rod.exchanges;
    CHECK(status == rod.compute(plain, is_domain, number % 3 == 0, whole));
    CHECK(rod.exchanges == 2 * exchanges && is_domain == (exchanges > 0));
    if (status == GRACE_BAD_STRUCTURE) continue;

    CHECK(status == GRACE_OK && found == expected && ours.energy == whole.energy);
    CHECK(ours.shortest_distance == whole.shortest_distance);
    ++sound;
    cheap += 2 * grace_computed_atoms(quick) < grace_computed_atoms(plain);
    if (random() % 2) kept = atoms;
  }
  CHECK(sound > kMoves / 2 && cheap > sound / 2);
  grace_workspace_free(quick);
  grace_workspace_free(plain);
}

}  // namespace

int main(int count, char** arguments) {
  grace_model* model;
  CHECK(count == 2 && grace_model_load(arguments[1], GRACE_FLOAT64, &model) == GRACE_OK);
  CHECK(grace_model_reach(model) == 2 * grace_model_cutoff(model));
  check_moves(model, false);
  check_moves(model, true);
  grace_model_free(model);
}
