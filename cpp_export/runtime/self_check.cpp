#include "self_check.h"

#include <cstdio>
#include <random>

#include "error.h"
#include "workspace.h"

namespace grace {
namespace {

// Relative to the largest value, or to 1 if that is larger. In float32 this is the bound of
// docs/design.md. A grade inverts a matrix, which magnifies the rounding.
constexpr double kFloat64Tolerance = 1e-8, kFloat32Tolerance = 2e-4, kFactorForOutputs = 100;

// A crystal with at least 12 atoms and all elements.
struct Probe {
  Probe(int elements, double spacing) {
    const int edge = std::max(2, static_cast<int>(std::ceil(std::cbrt(elements))));
    const int counts[3] = {edge + 1, edge, edge};
    std::minstd_rand random;  // the standard fixes its numbers
    for (int atom = 0; atom < counts[0] * edge * edge; ++atom) {
      for (const int site : {atom / edge / edge, atom / edge % edge, atom % edge})
        positions.push_back(spacing * (site + 0.2 * random() / random.max()));
      species.push_back(atom % elements);
    }
    structure = {int64_t(species.size()), positions.data(), species.data(), {}, {1, 1, 1}};
    for (int axis = 0; axis < 3; ++axis) {
      structure.cell[axis][axis] = spacing * counts[axis];
      structure.cell[axis][(axis + 1) % 3] = 0.1 * spacing;
    }
  }

  std::vector<double> positions;
  std::vector<int32_t> species;
  grace_structure structure;
};

struct Answer {
  std::string what;
  double factor;  // on the tolerance
  std::vector<double> values;
};

// The results of every kind of call. `gave_up` is set if a GPU has left the forces to the CPU.
std::vector<Answer> answers_of(Workspace& workspace, const Probe& probe, bool& gave_up) {
  const size_t atoms = probe.species.size();
  std::vector<double> alone(atoms), energies(atoms), forces(3 * atoms), virials(6 * atoms);
  grace_results results{};
  results.energies = alone.data();
  workspace.compute(probe.structure, results);
  results.energies = energies.data();
  results.forces = forces.data();
  results.atom_virials = virials.data();
  workspace.compute(probe.structure, results);
  gave_up = workspace.gpu_can_compute(results) && !workspace.used_gpu();

  std::vector<Answer> answers = {{"energies", 1, alone},
                                 {"energies", 1, energies},
                                 {"forces", 1, forces},
                                 {"virials", 1, virials}};
  for (const auto& [name, node] : workspace.model()->program.further_outputs) {
    const size_t size = workspace.model()->output_size(name);
    answers.push_back({name, kFactorForOutputs, std::vector<double>(atoms * size)});
    workspace.compute_output(probe.structure, name, answers.back().values.data(), size);
  }
  return answers;
}

double deviation(const std::vector<double>& found, const std::vector<double>& expected) {
  double scale = 1, worst = 0;
  for (size_t k = 0; k < expected.size(); ++k) {
    if (!std::isfinite(expected[k])) continue;  // a grade may overflow on such a structure
    scale = std::max(scale, std::abs(expected[k]));
    worst = std::max(worst, std::isfinite(found[k]) ? std::abs(found[k] - expected[k]) : INFINITY);
  }
  return worst / scale;
}

[[noreturn]] void distrust(const std::string& reason) {
  throw Error(GRACE_CUDA_DISAGREES,
              "the GPU has failed its check against the CPU: " + reason +
                  ". Use the CPU, and please report this with the card's name and driver.");
}

}  // namespace

void check_against_cpu(const std::shared_ptr<const Model>& on_gpu) {
  Workspace cpu(on_gpu->origin, 1), gpu(on_gpu, 1);
  const Program& program = on_gpu->program;
  const double tolerance = on_gpu->use_double ? kFloat64Tolerance : kFloat32Tolerance;

  // A model of large atoms may overflow at the first spacing, so wider ones follow.
  const double first = std::min(2.6, 0.6 * program.largest_cutoff());
  for (const double spacing : {first, 1.25 * first, 1.5 * first}) {
    const Probe probe(program.element_count(), spacing);
    bool gave_up = false;
    std::vector<Answer> expected;
    try {
      expected = answers_of(cpu, probe, gave_up);
    } catch (const Error& error) {
      if (error.status != GRACE_BAD_STRUCTURE) throw;
      continue;
    }
    const std::vector<Answer> found = answers_of(gpu, probe, gave_up);
    if (gave_up) continue;
    for (size_t k = 0; k < found.size(); ++k) {
      const double error = deviation(found[k].values, expected[k].values);
      if (error <= tolerance * found[k].factor) continue;
      char text[32];
      std::snprintf(text, sizeof text, "%.1e", error);
      distrust("its " + found[k].what + " differ by " + text + " of their size");
    }
    return;
  }
  distrust("it gives no finite results for a small crystal");
}

}  // namespace grace
